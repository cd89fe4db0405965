/* The first fault of a run, which any thread may record. */
#include "host.h"

enum { MAX_DETAIL_BYTES = 1000, MAX_NUMBER_BYTES = 20 };

static int32_t first_fault;
/* The spare room takes the number or the letter that crosses the limit, and the final NUL. */
static char fault_detail[MAX_DETAIL_BYTES + MAX_NUMBER_BYTES + 1];

static bool record_fault(onnc_status status) {
  int32_t none = ONNC_OK;
  return __atomic_compare_exchange_n(&first_fault, &none, (int32_t)status, false, __ATOMIC_RELAXED,
                                     __ATOMIC_RELAXED);
}

ONNC_INTERNAL void onnc_fault(onnc_status status) { record_fault(status); }

ONNC_NOINLINE char *write_decimal(char *end, uint64_t number) {
  if (number >= 10) end = write_decimal(end, number / 10);
  *end = (char)('0' + number % 10);
  return end + 1;
}

ONNC_INTERNAL void onnc_fail(onnc_status status, const char *text, const int64_t *values) {
  if (!record_fault(status)) return;
  char *end = fault_detail;
  for (; *text; text++) {
    const bool starts_letter = (*text & 0xC0) != 0x80;
    if (starts_letter && end >= fault_detail + MAX_DETAIL_BYTES) break;
    if (*text != '%' || text[1] == '%') {
      *end++ = *text;
      text += *text == '%';
    } else {
      const int64_t value = *values++;
      if (value < 0) *end++ = '-';
      end = write_decimal(end, value < 0 ? -(uint64_t)value : (uint64_t)value);
    }
  }
  *end = 0;
}

const char *ONNC_PUBLIC(detail)(void) { return fault_detail; }

ONNC_INTERNAL bool onnc_faulted(void) {
  return __atomic_load_n(&first_fault, __ATOMIC_RELAXED) != ONNC_OK;
}

/* A host ends a run by recording a fault itself: calls are skipped and loops left after one. */
int32_t *ONNC_PUBLIC(interrupt)(void) { return &first_fault; }

ONNC_INTERNAL onnc_status onnc_attempt(void (*work)(void)) {
  first_fault = ONNC_OK;
  fault_detail[0] = 0;
  if (!onnc_worker_lost()) work();
  return onnc_worker_lost() ? ONNC_WORKER_LOST : (onnc_status)first_fault;
}
