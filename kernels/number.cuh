// Addition and multiplication of `Number`, the dtype that a kernel sums in.

#define JOINED(name, dtype) name##dtype
#define TYPED(name, dtype) JOINED(name, dtype)

FUNCTION Number plus(Number a, Number b) { return TYPED(add_, DTYPE)(a, b); }
FUNCTION Number times(Number a, Number b) { return TYPED(mul_, DTYPE)(a, b); }

// What a scan or a sparse kernel combines its terms with, starting from IDENTITY. That is addition unless the op says otherwise.
FUNCTION Number folded(Number a, Number b) { return TYPED(COMBINE, DTYPE)(a, b); }
