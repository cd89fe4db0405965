/* What the command says, with just enough of printf, since under WASI it has no C library. */
#include "command.h"
#include "system.h"

#include <stdarg.h>

/* A line is written whole, so that those of two processes do not mix. A longer one is cut. */
static char line[8192];
static size_t line_length;

static void put(char letter) {
  if (line_length < sizeof line - 1) line[line_length++] = letter;
}

static void put_text(const char *text) {
  while (*text) put(*text++);
}

static void put_number(uint64_t number) {
  if (number >= 10) put_number(number / 10);
  put((char)('0' + number % 10));
}

static void finish_line(const char *format, va_list values) {
  for (; *format; format++) {
    if (*format != '%')
      put(*format);
    else if (*++format == 's')
      put_text(va_arg(values, const char *));
    else
      put_number(va_arg(values, uint64_t));
  }
  line[line_length++] = '\n';
  system_write(SYSTEM_STANDARD_ERROR, line, &line_length);
  line_length = 0;
}

void command_say(const char *format, ...) {
  va_list values;
  va_start(values, format);
  finish_line(format, values);
  va_end(values);
}

void command_refuse(const char *format, ...) {
  va_list values;
  va_start(values, format);
  put_text("error: ");
  finish_line(format, values);
  va_end(values);
  system_exit(1);
}

void command_check(int32_t status, const char *culprit) {
  if (status == ONNC_OK) return;
  const char *detail = ONNC_PUBLIC(detail)();
  command_refuse("%s: %s%s%s", culprit, command_messages[status], *detail ? ": " : "", detail);
}
