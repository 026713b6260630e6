// What a scan or a sparse kernel combines its terms with, starting from IDENTITY. That is addition unless the op says otherwise.

const IDENTITY = ${identity};

fn folded(a: Number, b: Number) -> Number { return ${combine}_${dtype}(a, b); }
