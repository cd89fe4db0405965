/* A generated loop would do the same, at under half the speed: V8 makes each of its constants anew
   in every turn, and clang widens and narrows bytes by shuffles that need more of them. */
#include "int8/requantize.h"
#include "partition.h"

typedef struct {
  onnc_vu8 flip;
  onnc_vi32 zero;
  onnc_vf32 scale;
} requantize_grid;

ONNC_INLINE requantize_grid requantize_grid_of(const onnc_addend *addend) {
  const uint8_t flip = onnc_sign_flip(addend->is_signed);
  return (requantize_grid){onnc_splat_u8(flip), onnc_splat_i32(addend->zero_point + flip),
                           onnc_splat(addend->scale)};
}

ONNC_INLINE void requantize_load(onnc_vf32 *x, requantize_grid grid, const uint8_t *from,
                                 int32_t count) {
  onnc_vi16 wide[ONNC_WIDENED];
  onnc_interleave(wide, onnc_load_u8(from, count) ^ grid.flip, onnc_splat_u8(0));
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) {
    x[v] = onnc_to_f32((onnc_vi32)wide[v] - grid.zero) * grid.scale;
  }
}

ONNC_INLINE void requantize_block(const onnc_requantize_args *args, const onnc_partition *part,
                                  const onnc_panel_epilogue *prepared, const bool adds) {
  const onnc_panel_epilogue epilogue = *prepared;
  const requantize_grid first = requantize_grid_of(&args->first);
  const requantize_grid second = requantize_grid_of(&args->second);
  const onnc_vf32 divisor = onnc_splat(args->divisor);
  const int32_t begin = part->columns.begin, end = part->columns.end;
  ONNC_ROLLED for (int32_t row = part->rows.begin; row < part->rows.end; row++) {
    const uint8_t *a = (const uint8_t *)args->first.data + row * args->first.row_stride;
    const uint8_t *b =
        adds ? (const uint8_t *)args->second.data + row * args->second.row_stride : a;
    uint8_t *to = epilogue.data + row * epilogue.row_bytes;
    ONNC_ROLLED for (int32_t i = begin; i < end; i += ONNC_VECTOR_BYTES) {
      onnc_vf32 x[ONNC_WIDENED], y[ONNC_WIDENED];
      requantize_load(x, first, a + i, end - i);
      if (adds) requantize_load(y, second, b + i, end - i);
      ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) x[v] =
          (adds ? x[v] + y[v] : x[v]) / divisor;
      onnc_store_u8(to + i, onnc_round_to_bytes(&epilogue, x), end - i);
    }
  }
}

ONNC_NOINLINE void requantize_part(const onnc_requantize_args *args, const onnc_partition *part,
                                   const onnc_panel_epilogue *epilogue) {
  if (args->second.data) {
    requantize_block(args, part, epilogue, true);
  } else {
    requantize_block(args, part, epilogue, false);
  }
}

ONNC_INTERNAL void onnc_requantize(const onnc_requantize_args *args, const onnc_task *task) {
  const onnc_partition part =
      onnc_partition_of(task, 1, args->rows, args->columns, ONNC_CACHE_LINE);
  if (part.batch.begin == part.batch.end) return;
  onnc_panel_epilogue epilogue;
  onnc_prepare_panel(&epilogue, &args->output, &args->epilogue, &(onnc_index){0}, 1);
  requantize_part(args, &part, &epilogue);
}
