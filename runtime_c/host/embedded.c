/* Weights inside the program. */
#include "host.h"

#pragma clang diagnostic ignored "-Wc23-extensions"

static const uint8_t embedded_weight_file[] = {
#embed "../model.weight"
};

ONNC_INTERNAL const uint8_t *onnc_embedded_weights(void) { return embedded_weight_file; }
