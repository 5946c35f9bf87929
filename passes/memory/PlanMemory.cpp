#include "memory/Passes.h"

#include "emit/Buffers.h"
#include "memory/Arena.h"
#include "memory/Lifetimes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "support/ControlFlow.h"
#include "support/InPlace.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_PLANMEMORY
#include "memory/Passes.h.inc"

static SmallVector<Type> getBufferTypes(TypeRange tensors) {
  SmallVector<Type> types;
  for (Type tensor : tensors) {
    types.push_back(getBufferType(tensor));
    types.append(cast<ShapedType>(tensor).getNumDynamicDims(),
                 IndexType::get(tensor.getContext()));
  }
  return types;
}

namespace {

/// Rebuilds a function that calls kernels, with buffers in place of tensors.
class Planner {
public:
  Planner(func::FuncOp function, SymbolTable &symbols, bool separateBuffers)
      : function(function), symbols(symbols), separateBuffers(separateBuffers),
        lifetimes(function.front()), b(function.getLoc(), function) {}

  void rebuild() {
    auto rebuilt = func::FuncOp::create(
        b, function.getName(),
        b.getFunctionType(getBufferTypes(function.getArgumentTypes()),
                          getBufferTypes(function.getResultTypes())));
    entry = rebuilt.addEntryBlock();
    b.setInsertionPointToStart(entry);
    ValueRange arguments = rebuilt.getArguments();
    for (Value tensor : function.getArguments()) {
      size_t count = typeOf(tensor).getNumDynamicDims();
      values.map(tensor, arguments.front());
      argumentSizes[tensor] = arguments.slice(1, count);
      arguments = arguments.drop_front(1 + count);
    }
    rewriteBlock(function.front());

    Operation *terminator = function.front().getTerminator();
    SmallVector<Value> results;
    for (auto [tensor, buffer] :
         llvm::zip_equal(terminator->getOperands(), handOut(terminator))) {
      results.push_back(buffer);
      results.append(getDynamicSizes(tensor));
    }
    func::ReturnOp::create(b, results);
    function.erase();
  }

private:
  Value lookup(Value old) { return values.lookup(getUnderlying(old)); }

  SmallVector<Value> lookup(ValueRange old) {
    return llvm::map_to_vector(old, [&](Value v) { return lookup(v); });
  }

  SmallVector<Value> getDynamicSizes(Value tensor) {
    if (isa<BlockArgument>(tensor))
      return argumentSizes[tensor];
    return lookup(*getStatedSizes(tensor));
  }

  Sizes getShape(Value tensor) {
    return getMixedValues(typeOf(tensor).getShape(), getDynamicSizes(tensor),
                          b);
  }

  Size count(Value tensor) { return countElements(b, getShape(tensor)); }

  //===--------------------------------------------------------------------===//
  // Where tensors go
  //===--------------------------------------------------------------------===//

  Cell createCell(Type elements) {
    auto top = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), entry);
    return Cell(top, getBufferType(elements));
  }

  /// Nothing is freed before the call ends, so a loop's iterations share a
  /// block.
  Value allocate(Type elements, Size count) {
    if (loopDepth > 0)
      return createCell(elements).reserve(b, count);
    return memref::AllocOp::create(b, getBufferType(elements),
                                   toValue(b, count));
  }

  /// The results of the calls in `block` that stay in it, grouped by when their
  /// sizes are known. Each group is listed under its first call.
  DenseMap<Operation *, SmallVector<Value>> findArenas(Block &block) {
    llvm::MapVector<int64_t, SmallVector<Value>> groups;
    int64_t end = lifetimes.getStep(block.getTerminator());
    for (CallOp call : block.getOps<CallOp>())
      for (Value tensor : call.getResults())
        if (!separateBuffers && lifetimes.getOwner(tensor) == tensor &&
            lifetimes.getLastStep(tensor) < end)
          groups[lifetimes.getReadyStep(call.getSizes(), &block)].push_back(
              tensor);
    DenseMap<Operation *, SmallVector<Value>> arenas;
    for (auto &[step, tensors] : groups)
      arenas[tensors.front().getDefiningOp()] = tensors;
    return arenas;
  }

  void allocateArena(ArrayRef<Value> tensors) {
    Sizes counts;
    SmallVector<Temporary> temporaries;
    for (Value tensor : tensors) {
      int64_t bytes = getElementBytes(tensor.getType());
      counts.push_back(count(tensor));
      temporaries.push_back(
          {lifetimes.getStep(tensor.getDefiningOp()),
           lifetimes.getLastStep(tensor), multiply(b, counts.back(), bytes),
           estimateElements(typeOf(tensor).getShape()) * bytes});
    }
    ArenaPlan plan = planArena(b, temporaries);
    Value arena = allocate(b.getI8Type(), plan.bytes);
    for (auto [tensor, offset, count] :
         llvm::zip_equal(tensors, plan.offsets, counts)) {
      Value elements = toValue(b, count);
      values.map(tensor,
                 memref::ViewOp::create(b, getBufferType(tensor.getType()),
                                        arena, toValue(b, offset), elements));
    }
  }

  /// The buffer into which a call writes `tensor`.
  Value place(Value tensor, CallOp call) {
    Value init = call.getInit(), owner = lifetimes.getOwner(tensor);
    if (owner != tensor) {
      if (!call.getGrows())
        return lookup(init);
      Size kept = count(init);
      return cells.at(owner).reserve(b, count(tensor), kept);
    }
    Value buffer = values.lookupOrNull(tensor);
    if (!buffer)
      buffer = cells.contains(tensor)
                   ? cells.at(tensor).reserve(b, count(tensor))
                   : allocate(tensor.getType(), count(tensor));
    if (init)
      copyElements(b, lookup(init), buffer, count(init));
    return buffer;
  }

  /// What a function or a branch gives. Whoever gets a buffer owns it, so none
  /// is given twice, nor borrowed unless it is marked to be passed on.
  SmallVector<Value> handOut(Operation *terminator) {
    SmallVector<Value> results;
    DenseSet<Value> given;
    for (Value value : terminator->getOperands()) {
      bool isPassedOn =
          llvm::is_contained(getPassedOn(terminator), int64_t(results.size()));
      results.push_back(lookup(value));
      if (!isTensor(value) || isPassedOn)
        continue;
      Value owner = lifetimes.getOwner(value);
      Operation *maker = owner.getDefiningOp();
      if (maker && maker->getBlock() == terminator->getBlock() &&
          !isScalarWork(maker) && given.insert(owner).second)
        continue;
      Size elements = count(value);
      results.back() = allocate(value.getType(), elements);
      copyElements(b, lookup(value), results.back(), elements);
    }
    return results;
  }

  //===--------------------------------------------------------------------===//
  // Ops
  //===--------------------------------------------------------------------===//

  /// All but the terminator. Scalar work is done as early as it can be: an
  /// arena needs its tensors' sizes, and the checks on them, before their
  /// calls.
  void rewriteBlock(Block &block) {
    DenseMap<int64_t, SmallVector<Operation *>> scalarWork;
    for (Operation &op : block)
      if (isScalarWork(&op))
        scalarWork[lifetimes.getReadyStep(op.getOperands(), &block)].push_back(
            &op);
    auto catchUp = [&](int64_t step) {
      for (Operation *op : scalarWork.lookup(step))
        rewrite(op);
    };

    DenseMap<Operation *, SmallVector<Value>> arenas = findArenas(block);
    catchUp(Lifetimes::kAtOnce);
    for (Operation &op : block.without_terminator()) {
      if (isScalarWork(&op) || isa<ReshapeOp, BindSizesOp>(op))
        continue;
      if (arenas.contains(&op))
        allocateArena(arenas[&op]);
      rewrite(&op);
      catchUp(lifetimes.getStep(&op));
    }
  }

  void rewrite(Operation *op) {
    b.setLoc(op->getLoc());
    llvm::TypeSwitch<Operation *>(op)
        .Case<CallOp, LoopOp, scf::IfOp, tensor::ExtractOp, arith::ConstantOp>(
            [&](auto op) { rewriteOp(op); })
        .Case([&](tensor::DimOp op) {
          Size size = getShape(op.getSource())[*op.getConstantIndex()];
          values.map(op.getResult(), toValue(b, size));
        })
        .Default([&](Operation *op) { b.clone(*op, values); });
  }

  void rewriteOp(CallOp call) {
    SmallVector<Value> operands = lookup(call.getInputs());
    for (Value tensor : call.getResults()) {
      operands.push_back(place(tensor, call));
      values.map(tensor, operands.back());
    }
    func::CallOp::create(b, call.getCallee(), TypeRange(), operands)
        ->setDiscardableAttrs(call->getDiscardableAttrDictionary());
  }

  void rewriteOp(scf::IfOp op) {
    auto types = llvm::map_to_vector(op.getResults(), [](Value v) -> Type {
      return isTensor(v) ? getBufferType(v.getType()) : v.getType();
    });
    auto branch =
        scf::IfOp::create(b, types, lookup(op.getCondition()),
                          /*addThenBlock=*/false, /*addElseBlock=*/false);
    for (auto [old, region] :
         llvm::zip_equal(op->getRegions(), branch->getRegions())) {
      if (old.empty())
        continue;
      b.createBlock(&region);
      rewriteBlock(old.front());
      scf::YieldOp::create(b, handOut(old.front().getTerminator()));
    }
    b.setInsertionPointAfter(branch);
    values.map(op.getResults(), branch.getResults());
  }

  /// Each carried tensor has a cell, which an iteration may overwrite.
  void rewriteOp(LoopOp op) {
    SmallVector<Value> inits;
    ValueRange capacities = op.getCapacities();
    for (auto [init, carry] :
         llvm::zip_equal(op.getInits(), op.getBlock().getArguments())) {
      inits.push_back(lookup(init));
      if (!isTensor(init))
        continue;
      Size elements = count(init), room = elements;
      if (!capacities.empty()) {
        Value foreseen = toValue(b, countElements(b, {lookup(capacities[0])}));
        room = b.createOrFold<arith::MaxUIOp>(foreseen, toValue(b, elements));
        capacities = capacities.drop_front();
      }
      cells.try_emplace(carry, createCell(carry.getType()));
      inits.back() = cells.at(carry).reserve(b, room);
      copyElements(b, lookup(init), inits.back(), elements);
    }

    auto types = llvm::to_vector(ValueRange(inits).getTypes());
    inits.push_back(lookup(op.getEnters()));
    auto loop = scf::WhileOp::create(b, types, inits);
    SmallVector<Location> locations(inits.size(), op.getLoc());
    ValueRange asked = b.createBlock(&loop.getBefore(), {},
                                     ValueRange(inits).getTypes(), locations)
                           ->getArguments();
    scf::ConditionOp::create(b, asked.back(), asked.drop_back());
    locations.pop_back();
    Block *body = b.createBlock(&loop.getAfter(), {}, types, locations);
    values.map(op.getBlock().getArguments(), body->getArguments());
    ++loopDepth;
    scf::YieldOp::create(b, rewriteIteration(op));
    --loopDepth;
    b.setInsertionPointAfter(loop);
    values.map(op.getResults(), loop.getResults());
  }

  /// A next value that is not in its carry's cell goes to a spare one, straight
  /// from its kernel if possible. The two are swapped once all is in place.
  SmallVector<Value> rewriteIteration(LoopOp op) {
    struct Move {
      BlockArgument carry;
      Cell spare;
      bool isDirect;
    };
    SmallVector<Move> moves;
    for (BlockArgument carry : op.getBlock().getArguments()) {
      Value owner = lifetimes.getOwner(op.getNext(carry.getArgNumber()));
      if (!isTensor(carry) || owner == carry)
        continue;
      Cell spare = createCell(carry.getType());
      bool isDirect = owner.getDefiningOp<CallOp>() &&
                      owner.getParentBlock() == &op.getBlock() &&
                      cells.try_emplace(owner, spare).second;
      moves.push_back({carry, spare, isDirect});
    }
    rewriteBlock(op.getBlock());

    SmallVector<Value> yielded = lookup(op.getYield()->getOperands());
    for (const Move &move : moves) {
      if (move.isDirect)
        continue;
      Value next = op.getNext(move.carry.getArgNumber());
      Size elements = count(next);
      Value buffer = move.spare.reserve(b, elements);
      copyElements(b, lookup(next), buffer, elements);
      yielded[move.carry.getArgNumber()] = buffer;
    }
    for (const Move &move : moves)
      cells.at(move.carry).swap(b, move.spare);
    return yielded;
  }

  void rewriteOp(tensor::ExtractOp op) {
    Size offset = b.getIndexAttr(0);
    for (auto [index, size] :
         llvm::zip_equal(lookup(op.getIndices()), getShape(op.getTensor())))
      offset = add(b, multiply(b, offset, size), index);
    Value element =
        memref::LoadOp::create(b, lookup(op.getTensor()), toValue(b, offset));
    if (op.getType().isInteger(1))
      element = arith::CmpIOp::create(b, arith::CmpIPredicate::ne, element,
                                      arith::ConstantIntOp::create(b, 0, 8));
    values.map(op.getResult(), element);
  }

  void rewriteOp(arith::ConstantOp op) {
    if (auto literal = dyn_cast<DenseElementsAttr>(op.getValue()))
      values.map(op.getResult(), createLiteralBuffer(b, literal, symbols));
    else
      b.clone(*op, values);
  }

  func::FuncOp function;
  SymbolTable &symbols;
  bool separateBuffers;
  Lifetimes lifetimes;
  ImplicitLocOpBuilder b;
  Block *entry = nullptr;
  int loopDepth = 0;
  IRMapping values;
  DenseMap<Value, SmallVector<Value>> argumentSizes;
  /// Of carried tensors, and of the results that will take their place.
  DenseMap<Value, Cell> cells;
};

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto areTensors = [](TypeRange types) {
      return llvm::all_of(types, llvm::IsaPred<RankedTensorType>);
    };
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (!function.isPublic())
        continue;
      if (!areTensors(function.getArgumentTypes()) ||
          !areTensors(function.getResultTypes())) {
        function.emitError("an entry point must take and return only tensors");
        return signalPassFailure();
      }
      Planner(function, symbols, separateBuffers).rebuild();
    }
  }
};

} // namespace

} // namespace mlir::lowering
