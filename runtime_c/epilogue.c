#include "epilogue.h"

_Static_assert(sizeof(onnc_panel_epilogue) <= ONNC_PANEL_EPILOGUE_BYTES, "too little scratch");

/* Loads an operand's 32-bit value for each column of a panel. Returns where those lie, or NULL if
   it has one for all. */
ONNC_NOINLINE const int32_t *epilogue_load(void *to, const onnc_matrices *operand,
                                           const onnc_index *at, int32_t columns, float absent) {
  const int32_t *from = onnc_element(operand, *at);
  const onnc_vi32 first = from ? onnc_splat_i32(*from) : (onnc_vi32)onnc_splat(absent);
  ONNC_UNROLLED for (int v = 0; v < ONNC_WIDENED; v++)((onnc_vi32 *)to)[v] = first;
  if (!from || !operand->column_stride) return NULL;
  onnc_load_columns(to, from, columns);
  return from;
}

ONNC_INTERNAL void onnc_prepare_panel(onnc_panel_epilogue *panel, const onnc_matrices *output,
                                      const onnc_epilogue *epilogue, const onnc_index *at,
                                      int32_t columns) {
  const int32_t size = epilogue->type >= ONNC_INT8 ? 1 : sizeof(int32_t);
  panel->data = (uint8_t *)output->data + (size_t)onnc_offset_of(output, *at) * size;
  panel->row_bytes = output->row_stride * size;
  panel->columns = columns;
  panel->element_bytes = size;
  panel->residual = onnc_element(&epilogue->residual, *at);
  panel->residual_stride = epilogue->residual.row_stride;
  panel->biases = NULL;
  panel->offsets = epilogue_load(panel->offset, &epilogue->offset, at, columns, 0);
  panel->scales = epilogue_load(panel->scale, &epilogue->scale, at, columns, 1);
  if (epilogue->type == ONNC_FLOAT32 || epilogue->output_scale) {
    /* Adding -0 changes no float. */
    panel->biases = epilogue_load(panel->floats.bias, &epilogue->bias, at, columns, -0.0f);
    panel->floats.low = onnc_splat(epilogue->low);
    panel->floats.high = onnc_splat(epilogue->high);
    panel->floats.output_scale = onnc_splat(epilogue->output_scale);
  }
  if (size == 1) {
    const uint8_t flip = onnc_sign_flip(epilogue->type == ONNC_INT8);
    const int32_t zero_point = epilogue->zero_point + flip;
    panel->bytes.rounder = onnc_splat(ONNC_ROUNDER);
    panel->bytes.min = onnc_splat_i32(ONNC_ROUNDER_BITS + epilogue->min);
    panel->bytes.excess = onnc_splat_i32(ONNC_ROUNDER_BITS - zero_point);
    panel->bytes.max = onnc_splat_u8(epilogue->max + zero_point);
    panel->bytes.flip = onnc_splat_u8(flip);
  }
}
