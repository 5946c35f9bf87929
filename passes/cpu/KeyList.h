#ifndef LOWERING_CPU_KEYLIST_H
#define LOWERING_CPU_KEYLIST_H

#include "emit/Code.h"

namespace mlir::lowering {

/// Signed keys with their positions, in a task's scratch. Equal keys never
/// change places, and no branch depends on a key.
class KeyList {
public:
  /// Up to this many keys, comparing all pairs is the fastest way to sort.
  static constexpr int64_t kFewKeys = 128;

  struct Entry {
    Value key, position;
  };

  /// `capacity` keys of type `key`, which are read `lanes` at a time.
  KeyList(Code &code, Type key, const Index &capacity, int64_t lanes);

  /// The floats of scratch that `open` needs.
  Index countScratch() const;
  void open(const Address &scratch);

  Entry load(const Index &i);
  void store(const Entry &entry, const Index &i);

  /// Moves entry `i` to `end`, and returns the new end, which has passed it
  /// only if `isKept`.
  Index keepIf(Value isKept, const Entry &entry, const Index &end);

  /// Of `count` entries, keeps `kept` from the rank `first` on, unsorted.
  /// Returns the largest key among those.
  Value select(const Index &count, const Index &first, const Index &kept);

  /// Sorts `count` entries, and returns where in the list they then begin.
  Index sort(const Index &count);

private:
  /// Each key is `least` plus at most `spread`, which has `bits` bits.
  struct Extent {
    Value least, spread;
    Index bits;
  };

  /// The key at some rank, and the first rank that has it.
  struct Ranked {
    Value key, start;
  };

  Extent measure(const Index &count);
  Values loopOverVectors(const Index &count, ValueRange carried,
                         Code::Step step);
  Ranked findKey(const Index &count, const Extent &extent, const Index &rank);
  void sortByCounting(const Index &count);
  void sortByDigit(const Index &count, Value least, const Index &pass);

  Code &code;
  ImplicitLocOpBuilder &b;
  Type keyType;
  int64_t lanes;
  /// There are two lists of this size, between which a sort goes to and fro.
  Index room;
  Address keys, positions, tallies;
};

} // namespace mlir::lowering

#endif
