# Prints the cases that gpu-check runs: copies and sparse products that take every kind of kernel.
# It is awk because a machine with a GPU may have nothing else.

# Park and Miller's generator, which is exact in doubles.
function below(bound) {
    state = state * 16807 % 2147483647
    return state % bound
}

function numbers(dtype, count,    at, list) {
    for (at = 0; at < count; at++)
        list = list (at ? "," : "") (below(2000001) - 1000000) (dtype ~ /^f/ ? "e-" below(6) : "")
    return list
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
    split("f32 f64 i32 i64", dtypes)
    for (which = 1; which <= 4; which++) {
        dtype = dtypes[which]
        flat = tensor("flat", dtype, 8400, numbers(dtype, 8400))
        copy(dtype, "aligned", "20,400", "404,1", 4)
        copy(dtype, "half-aligned", "20,402", "406,1", 2)
        copy(dtype, "misaligned", "3,2778", "2779,1", 1)
        copy(dtype, "expanded", "5,300", "0,7", 3)
        copy(dtype, "transposed", "2,65,63", "4095,1,65", 0)
        group_sums(dtype, "misaligned-batch", 3, 2779, 4, 1, "2779,1,1", 0)
        group_sums(dtype, "strided-column", 5, 400, 100, 1, "0,21,1", 20)
        group_sums(dtype, "few-columns", 4, 100, 150, 3, "300,1,100", 1)
        group_sums(dtype, "many-columns", 2, 60, 9, 64, "3840,64,1", 0)
        group_sums(dtype, "long-rows-odd-columns", 1, 1100, 2, 7, "0,7,1", 0)
    }
}
