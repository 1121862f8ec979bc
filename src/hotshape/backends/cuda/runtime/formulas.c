/* Work out a step's geometry and argument from the call. Each instruction leaves one number, which later ones name by
 * its position.
 */
#include <string.h>

#include "steps.h"

enum { CONSTANT, LOAD, ADD, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER, OR, LESS, EQUAL, REQUIRE, STORE, TENSOR_MAP, OPERATIONS };
enum { MOST_INSTRUCTIONS = 1024, MAP_BYTES = 128 };

_Static_assert(offsetof(hs_frame, grid) == 392 && offsetof(hs_frame, argument) == 512, "formulas.py has these offsets");

int hs_check_formulas(const hs_instruction *code, int64_t count) {
    if (count > MOST_INSTRUCTIONS) return STATUS_INVALID_VALUE;
    for (int64_t i = 0; i < count; i++) {
        hs_instruction at = code[i];
        int reads = at.operation >= ADD && at.operation <= STORE;
        int bytes = at.operation == LOAD ? 8 : at.operation == STORE ? at.size : at.operation == TENSOR_MAP ? MAP_BYTES : 0;
        if (at.operation < 0 || at.operation >= OPERATIONS || (reads && (at.x < 0 || at.y < 0 || at.x >= i || at.y >= i)) ||
            (at.operation == STORE && bytes != 4 && bytes != 8) || (bytes && (uint64_t)at.value > sizeof(hs_frame) - bytes))
            return STATUS_INVALID_VALUE;
    }
    return STATUS_SUCCESS;
}

/* The map's place holds its description until then. */
static int encode_map(char *place) {
    struct { uint64_t address, sizes[3], strides[2], box[3], type, swizzle, fetch; } d;
    memcpy(&d, place, sizeof d);
    const uint32_t box[] = {d.box[0], d.box[1], d.box[2]}, dense[] = {1, 1, 1};
    return hs_api.cuTensorMapEncodeTiled(place, d.type, 3, (void *)d.address, d.sizes, d.strides, box, dense, 0, d.swizzle, d.fetch, 0);
}

int hs_evaluate(const hs_instruction *code, int64_t count, hs_frame *frame) {
    uint64_t values[count + 1];
    char *memory = (char *)frame;
    for (int64_t i = 0; i < count; i++) {
        const hs_instruction *at = &code[i];
#define X values[at->x]
#define Y values[at->y]
        uint64_t value = 0;
        switch (at->operation) {
        case CONSTANT: value = at->value; break;
        case LOAD: memcpy(&value, memory + at->value, 8); break;
        case ADD: value = X + Y; break;
        case SUBTRACT: value = X - Y; break;
        case MULTIPLY: value = X * Y; break;
        case DIVIDE: value = Y ? X / Y : 0; break;
        case REMAINDER: value = Y ? X % Y : 0; break;
        case OR: value = X | Y; break;
        case LESS: value = (int64_t)X < (int64_t)Y; break;
        case EQUAL: value = X == Y; break;
        case REQUIRE: if (!X) return STATUS_NOT_SUPPORTED; break;
        case STORE: at->size == 4 ? memcpy(memory + at->value, &X, 4) : memcpy(memory + at->value, &X, 8); break;
        case TENSOR_MAP: if (encode_map(memory + at->value)) return STATUS_NOT_SUPPORTED; break;
        }
        values[i] = value;
    }
    return STATUS_SUCCESS;
}
