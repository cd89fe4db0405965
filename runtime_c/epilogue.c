#include "epilogue.h"

_Static_assert(sizeof(onnc_panel_epilogue) <= ONNC_PANEL_EPILOGUE_BYTES, "too little scratch");

/* An operand's 32-bit value for each column of a panel. It may have one for all. */
ONNC_INLINE void epilogue_load(void *vectors, const onnc_matrices *operand, onnc_index at,
                               int32_t columns, onnc_vi32 absent) {
  const int32_t *from = onnc_element(operand, at);
  const bool varies = from && operand->column_stride;
  onnc_vi32 *to = vectors;
  if (varies && columns >= ONNC_INT8_PANEL) {
    ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) to[v] = ((const onnc_vi32 *)from)[v];
    return;
  }
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++) to[v] =
      from ? onnc_splat_i32(*from) : absent;
  if (varies) onnc_copy_short_row(to, from, columns);
}

ONNC_INTERNAL void onnc_prepare_panel(onnc_panel_epilogue *panel, const onnc_matrices *output,
                                      const onnc_epilogue *epilogue, const onnc_index *at,
                                      int32_t columns) {
  const int32_t size = epilogue->type >= ONNC_INT8 ? 1 : sizeof(int32_t);
  panel->data = (uint8_t *)output->data + (size_t)onnc_offset_of(output, *at) * size;
  panel->row_bytes = output->row_stride * size;
  panel->columns = columns;
  epilogue_load(panel->offset, &epilogue->offset, *at, columns, onnc_splat_i32(0));
  epilogue_load(panel->scale, &epilogue->scale, *at, columns, (onnc_vi32)onnc_splat(1));
  if (epilogue->type == ONNC_FLOAT32) {
    /* Adding -0 changes no float. */
    epilogue_load(panel->floats.bias, &epilogue->bias, *at, columns, (onnc_vi32)onnc_splat(-0.0f));
    panel->residual = onnc_element(&epilogue->residual, *at);
    panel->residual_stride = epilogue->residual.row_stride;
    panel->floats.low = onnc_splat(epilogue->low);
    panel->floats.high = onnc_splat(epilogue->high);
  } else if (epilogue->type != ONNC_INT32) {
    const uint8_t flip = onnc_sign_flip(epilogue->type == ONNC_INT8);
    const int32_t zero_point = epilogue->zero_point + flip;
    panel->bytes.rounder = onnc_splat(ONNC_ROUNDER);
    panel->bytes.low = onnc_splat_i32(ONNC_ROUNDER_BITS + (int32_t)epilogue->low);
    panel->bytes.excess = onnc_splat_i32(ONNC_ROUNDER_BITS - zero_point);
    panel->bytes.high = onnc_splat_u8((int32_t)epilogue->high + zero_point);
    panel->bytes.flip = onnc_splat_u8(flip);
  }
}
