/* The native library's way to read its weights from a file. */
#include "host.h"

#include <stdio.h>

ONNC_EXPORT(int32_t, load)(const char *path) {
  const onnc_model *model = onnc_the_model();
  if (onnc_is_ready()) return ONNC_OK;
  FILE *file = fopen(path, "rb");
  if (!file) return ONNC_NOT_READY;
  bool fits = fread(model->weights, 1, model->weight_bytes, file) == model->weight_bytes &&
              fgetc(file) == EOF;
  bool failed = ferror(file);
  fclose(file);
  if (failed) return ONNC_NOT_READY;
  return fits ? ONNC_PUBLIC(init)() : ONNC_WRONG_WEIGHTS;
}
