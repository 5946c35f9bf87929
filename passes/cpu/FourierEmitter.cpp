// A task brings as many signals as there are lanes into its scratch, transforms
// them there, and stores the results.

#include "cpu/Emitters.h"

#include "cpu/FourierPasses.h"
#include "emit/Buffers.h"

namespace mlir::lowering {

/// How much of each row is transposed at a time. No vector has more lanes.
constexpr int64_t kPiece = 128;

/// Within each `group` of vectors and of their lanes, transposes the blocks of
/// `block` lanes. Each round interleaves one half of them with the other.
static void transposeBlocks(ImplicitLocOpBuilder &b, Values &rows,
                            int64_t block, int64_t group) {
  int64_t lanes = rows.size(), side = group / block;
  for (int64_t round = 1; round < side; round *= 2) {
    Values next;
    for (int64_t row = 0; row < lanes; ++row) {
      int64_t position = row % group / block;
      SmallVector<int64_t> mask;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        int64_t place = lane % group / block;
        int64_t source = position % 2 * side / 2 + place / 2;
        mask.push_back(lane + (source - place) * block + place % 2 * lanes);
      }
      int64_t first = row + (position / 2 - position) * block;
      next.push_back(vector::ShuffleOp::create(b, rows[first],
                                               rows[first + group / 2], mask));
    }
    rows = next;
  }
}

/// In two steps, as x86 has cheap shuffles only within 16 bytes or of those.
static Values transpose(ImplicitLocOpBuilder &b, Values rows) {
  int64_t lanes = rows.size();
  int64_t near = std::min(lanes, 16 / getElementBytes(rows[0].getType()));
  transposeBlocks(b, rows, 1, near);
  transposeBlocks(b, rows, near, lanes);
  return rows;
}

namespace {

/// The signals that share a vector. `staging` is where they change their order.
struct Bundle {
  Code &code;
  Elements &elements;
  FourierOp op;
  int64_t lanes;
  Index outer;
  Span signals;
  Address staging;

  /// Calls `visit` with a position in a row and its place in `staging`.
  void visitRows(const Span &piece,
                 function_ref<void(ArrayRef<Index>, const Address &)> visit) {
    code.loop(signals, [&](const Index &row) {
      code.vectorLoop(piece, lanes, [&](const Index &i) {
        visit({outer, row, i},
              staging + ((row - signals.begin) * kPiece + i - piece.begin));
      });
    });
  }

  void visitPieces(const Index &length,
                   function_ref<void(const Span &)> visit) {
    code.loop(Span::whole(code.indices.divideCeil(length, kPiece)),
              [&](const Index &n) { visit(code.getChunk(n, kPiece, length)); });
  }

  /// Transposes a piece, in squares that may reach beyond its end. Each side
  /// has its start, the step between squares and that between their vectors.
  struct Side {
    Address start;
    int64_t square, vector;
  };

  void transposePiece(const Span &piece, const Side &from, const Side &to) {
    Index lane = code.indices.getLaneNumber(lanes);
    Index count = code.indices.divideCeil(piece.end - piece.begin, lanes);
    code.loop(Span::whole(count), [&](const Index &n) {
      Values rows;
      for (int64_t i = 0; i < lanes; ++i)
        rows.push_back(
            code.load(from.start + (n * from.square + i * from.vector + lane)));
      for (auto [i, row] : llvm::enumerate(transpose(code.b, rows)))
        code.store(row,
                   to.start + (n * to.square + int64_t(i) * to.vector + lane));
    });
  }

  void read(const Address &buffer) {
    Values parts = {op.getReal()};
    if (op.getImag())
      parts.push_back(op.getImag());
    int64_t count = parts.size(), step = count * lanes;
    Index length = elements.getShape(op.getReal())[op.getAxis()];
    if (op.getAxis() == 1)
      return code.vectorLoop(signals, lanes, [&](const Index &column) {
        code.loop(Span::whole(length), [&](const Index &i) {
          for (int64_t part = 0; part < count; ++part)
            code.store(elements.get(parts[part], {outer, i, column}),
                       buffer +
                           (i * step + part * lanes + column - signals.begin));
        });
      });
    visitPieces(length, [&](const Span &piece) {
      visitRows(piece, [&](ArrayRef<Index> index, const Address &place) {
        for (int64_t part = 0; part < count; ++part)
          code.store(elements.get(parts[part], index),
                     place + part * lanes * kPiece);
      });
      code.loop(Span::whole(count), [&](const Index &part) {
        transposePiece(
            piece, {staging + part * (lanes * kPiece), lanes, kPiece},
            {buffer + (piece.begin * step + part * lanes), lanes * step, step});
      });
    });
  }

  void writeRows(const Address &buffer) {
    visitPieces(elements.getShape(op)[2], [&](const Span &piece) {
      transposePiece(piece,
                     {buffer + piece.begin * lanes, lanes * lanes, lanes},
                     {staging, lanes, kPiece});
      visitRows(piece, [&](ArrayRef<Index> index, const Address &place) {
        elements.store(op, index, code.load(place));
      });
    });
  }

  void writeColumns(const Address &buffer) {
    int64_t parts = op.getHalved() && op.getInverse() ? 1 : 2;
    Indices shape = elements.getShape(op);
    Span columns = {signals.begin * parts, signals.end * parts,
                    signals.size * parts};
    SmallVector<int64_t> inTurn;
    for (int64_t i = 0; i < parts * lanes; ++i)
      inTurn.push_back(i / parts + i % parts * lanes);
    Index lane = code.indices.getLaneNumber(parts * lanes);
    code.vectorLoop(columns, parts * lanes, [&](const Index &column) {
      code.loop(Span::whole(shape[1]), [&](const Index &i) {
        Value all = code.load(buffer + (i * (parts * lanes) + lane));
        code.store(vector::ShuffleOp::create(code.b, all, all, inTurn),
                   staging + lane);
        elements.store(op, {outer, i, column},
                       code.load(staging + (column - columns.begin)));
      });
    });
  }
};

} // namespace

void emitFourier(Code &code, Elements &elements, FourierOp op,
                 RowScheduleAttr schedule) {
  IndexBuilder &indices = code.indices;
  Type element = op.getType().getElementType();
  // One lane would be no vector, and more than these would only spill.
  int64_t lanes = std::clamp<int64_t>(schedule.getLanes(), 2, 16);
  Indices shape = elements.getShape(op.getReal());
  Index signals = shape[3 - op.getAxis()];
  Index bundles = indices.divideCeil(signals, lanes);
  int64_t perTask = llvm::divideCeilSigned(schedule.getRowsPerTask(), lanes);

  // With room for the middle frequency, and for the rest of a square.
  Index length = elements.getShape(op.getRoots())[1];
  Index spacing = (length * (op.getHalved() ? 1 : 2) + 2 * lanes + 2) * lanes;
  int64_t staging = 2 * lanes * kPiece;
  auto task = [&](ArrayRef<Index> point, const Address &floats) {
    // Its offset is 0, which suits wider elements too.
    Address scratch = code.reinterpret(floats, element);
    Address buffer = scratch + staging;
    code.loop(code.getChunk(point[1], perTask, bundles), [&](const Index &n) {
      Bundle bundle = {code,   elements, op,
                       lanes,  point[0], code.getChunk(n, lanes, signals),
                       scratch};
      bundle.read(buffer);
      Address result =
          FourierPasses(code, elements, op, lanes, buffer, spacing).run();
      if (op.getResultAxis() == 1)
        bundle.writeColumns(result);
      else
        bundle.writeRows(result);
    });
  };
  code.parallel({shape[0], indices.divideCeil(bundles, perTask)},
                (spacing * 2 + staging) * (element.isF32() ? 1 : 2), task);
}

} // namespace mlir::lowering
