/* Runs a build whose memory is fixed. */
#include "host.h"

ONNC_INTERNAL void onnc_run_model(const onnc_model *model) { model->run(); }
