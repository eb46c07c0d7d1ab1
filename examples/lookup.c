/* Prints the row of a key, such as `lookup lake/planes N14228`.
 *
 *   cc lookup.c -o lookup -I TARN/include -L TARN/lib -ltarn_c -Wl,-rpath,TARN/lib
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/c.h"

static void check(tarn_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s: %s\n", tarn_error_kind_name(error), tarn_error_message(error));
  tarn_error_free(error);
  exit(2);
}

static void print(const struct ArrowSchema* column, const tarn_value* value) {
  printf("%s: ", column->name);
  if (value->form == TARN_NULL) {
    printf("null\n");
  } else if (value->form == TARN_INTEGER) {
    printf("%" PRId64 "\n", value->as.integer);
  } else if (value->form == TARN_REAL) {
    printf("%g\n", value->as.real);
  } else if (strcmp(column->format, "u") == 0) {
    printf("%.*s\n", (int)value->size, value->as.bytes);
  } else {
    printf("a value of Arrow's type %s\n", column->format);
  }
}

int main(int count, char** arguments) {
  if (count != 3) {
    fprintf(stderr, "usage: lookup TABLE KEY\n");
    return 2;
  }
  tarn_table* table = NULL;
  tarn_lookup* lookup = NULL;
  check(tarn_table_open(arguments[1], NULL, &table));
  check(tarn_lookup_open(table, NULL, &lookup));

  /* Text will do for a key of any type. */
  const tarn_value key = {TARN_BYTES, (uint32_t)strlen(arguments[2]), {.bytes = arguments[2]}};
  tarn_rows* rows = tarn_rows_new();
  check(tarn_lookup_get(lookup, &key, 1, 1, TARN_WAIT, rows));
  const bool found = rows->count > 0;
  if (found) {
    struct ArrowSchema schema;
    check(tarn_rows_schema(rows, &schema));
    for (size_t i = 0; i < rows->columns; ++i) print(schema.children[i], &rows->values[i]);
    schema.release(&schema);
  }

  tarn_rows_free(rows);
  tarn_lookup_close(lookup);
  tarn_table_close(table);
  return found ? 0 : 1;
}
