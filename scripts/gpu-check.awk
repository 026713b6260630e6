# Prints the cases that gpu-check runs: work that takes every kind of kernel, on ordinary and on special values.
# It is awk because a machine with a GPU may have nothing else.

# Park and Miller's generator, which is exact in doubles.
function below(bound) {
    state = state * 16807 % 2147483647
    return state % bound
}

# Floats are ordinary, or now and then so small that they or their products are subnormal.
function numbers(dtype, count,    at, list) {
    for (at = 0; at < count; at++) {
        if (dtype == "u8")
            list = list (at ? "," : "") below(256)
        else
            list = list (at ? "," : "") (below(2000001) - 1000000) (dtype ~ /f/ ? "e-" exponent(dtype, at) : "")
    }
    return list
}

function exponent(dtype, at) {
    return below(4) + (at % 2000 >= 500 ? 4 : dtype == "f64" ? 315 : dtype == "f32" ? 46 : 10)
}

function tensor(name, dtype, shape, data) {
    return "{\"let\":\"" name "\",\"op\":\"tensor\",\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data\":[" data "]},"
}

function view(name, shape, strides, offset) {
    return "{\"let\":\"" name "\",\"op\":\"as_strided\",\"x\":\"flat\",\"shape\":[" shape "],\"strides\":[" strides "],\"offset\":" offset "},"
}

function emit(name, steps, last) {
    print "{\"name\":\"" name "\",\"steps\":[" steps "{\"let\":\"out\"," last "}],\"show\":[\"out\"]}"
}

function copy(dtype, name, shape, strides, offset) {
    emit(dtype "/copy/" name, flat view("x", shape, strides, offset), "\"op\":\"contiguous\",\"x\":\"x\"")
}

function on_view(dtype, name, shape, strides, op) {
    emit(dtype "/" name, flat view("x", shape, strides, 1), "\"x\":\"x\"," op)
}

function matmul(dtype, name, m, k, n) {
    emit(dtype "/matmul/" name, flat view("x", m "," k, "7,1", 0) view("y", k "," n, "1,3", 400), "\"op\":\"matmul\",\"x\":\"x\",\"y\":\"y\"")
}

# Each special value meets each other, and ordinary ones.
function arithmetic(dtype,    values, steps, ops, at) {
    values = "0,-0.0,1,-1,0.5,2.5,1e8,1e-45,-1.1754942e-38,3.4e38,5e-324,-2.2250738585072e-308,1.7e308,\"inf\",\"-inf\",\"nan\"," numbers(dtype, 24) ",3,7,0.1,-9.7,1.0000001,0.9999999,12345.678,65504"
    steps = tensor("x", dtype, "48,1", values) tensor("y", dtype, 48, values)
    for (at = split("add sub mul div minimum le", ops); at > 0; at--)
        emit(dtype "/" ops[at], steps, "\"op\":\"" ops[at] "\",\"x\":\"x\",\"y\":\"y\"")
    for (at = split("sqrt round", ops); at > 0; at--)
        emit(dtype "/" ops[at], steps, "\"op\":\"" ops[at] "\",\"x\":\"y\"")
    for (at = split("i32 i64 f16", ops); at > 0; at--)
        emit(dtype "/to-" ops[at], steps, "\"op\":\"to_dtype\",\"x\":\"y\",\"dtype\":\"" ops[at] "\"")
    on_view(dtype, "many-roots", 8000, 1, "\"op\":\"sqrt\"")
    on_view(dtype, "many-quotients", 8000, 1, "\"op\":\"div\",\"value\":0.7")
    emit(dtype "/rand", "", "\"op\":\"rand\",\"dtype\":\"" dtype "\",\"shape\":[1000],\"seed\":7")
}

# Each of `batches` one-hot encodes `rows` rows into `groups`. The product sums `columns` columns per group.
function group_sums(dtype, name, batches, rows, groups, columns, strides, offset,    at, b, r, g, steps) {
    for (at = 0; at < batches * rows; at++) {
        b = b (at ? "," : "") int(at / rows)
        r = r "," at % rows
        g = g "," below(groups)
    }
    steps = tensor("at", "i64", "3," batches * rows, b r g) tensor("values", dtype, batches * rows, numbers(dtype, batches * rows))
    steps = steps "{\"let\":\"g\",\"op\":\"sparse_coo\",\"indices\":\"at\",\"values\":\"values\",\"shape\":[" batches "," rows "," groups "]},"
    steps = steps "{\"let\":\"gt\",\"op\":\"transpose\",\"x\":\"g\",\"dim0\":1,\"dim1\":2},"
    emit(dtype "/product/" name, flat steps view("x", batches "," rows "," columns, strides, offset), "\"op\":\"bmm\",\"x\":\"gt\",\"y\":\"x\"")
}

BEGIN {
    state = 1
    split("f32 f64 i64 f16 u8", dtypes)
    for (which = 1; which <= 5; which++) {
        dtype = dtypes[which]
        flat = tensor("flat", dtype, 8400, numbers(dtype, 8400))
        copy(dtype, "aligned", "20,400", "416,1", 16)
        copy(dtype, "misaligned", "3,2778", "2779,1", 1)
        copy(dtype, "transposed", "2,65,63", "4095,1,65", 0)
        emit(dtype "/write", flat view("x", 2000, 3, 1) "{\"op\":\"add_\",\"x\":\"x\",\"value\":3},", "\"op\":\"clone\",\"x\":\"flat\"")
        if (which > 3)
            continue
        if (which < 3)
            arithmetic(dtype)
        on_view(dtype, "sum/rows", "4,2050", "2050,1", "\"op\":\"sum\",\"dims\":[1],\"keepdim\":false")
        on_view(dtype, "sum/columns", "90,90", "90,1", "\"op\":\"sum\",\"dims\":[0],\"keepdim\":false")
        on_view(dtype, "cumsum", "2,1100", "2000,1", "\"op\":\"cumsum\",\"dim\":1")
        matmul(dtype, "tiled", 70, 130, 66)
        matmul(dtype, "thin", 3, 4200, 2)
        group_sums(dtype, "misaligned-batch", 3, 2779, 4, 1, "2779,1,1", 0)
        group_sums(dtype, "strided-column", 5, 400, 100, 1, "0,21,1", 20)
        group_sums(dtype, "few-columns", 4, 100, 150, 3, "300,1,100", 1)
        group_sums(dtype, "many-columns", 2, 60, 9, 64, "3840,64,1", 0)
        group_sums(dtype, "long-rows-odd-columns", 1, 1100, 2, 7, "0,7,1", 0)
    }
}
