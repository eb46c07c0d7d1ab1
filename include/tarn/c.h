/* Tarn for C, and for any language that can call it. Link with -ltarn_c; examples/lookup.c is a
 * whole program. The C++ header of each subject says more of what its options mean.
 *
 * Errors   A call that can fail returns NULL for success, or an error that the caller frees. Its
 *          outputs are then left as they were.
 * Arrow    A call takes over the Arrow structures that it is given, and releases them whatever the
 *          outcome. Those that it fills are the caller's to release. A batch is a struct array.
 * Options  NULL, or a member that is zero, means the default. Strings are UTF-8, and are copied.
 * Threads  Tables and lookups are thread-safe. Whatever a handle made may outlive it.
 */
#ifndef TARN_C_H
#define TARN_C_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming) */
#include <arrow/c/abi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "0.2.0". */
const char* tarn_version(void);

/* Errors. Each kind is described in error.h. */

typedef enum tarn_kind {
  TARN_OK = 0,
  TARN_INVALID = 1,
  TARN_UNSUPPORTED = 2,
  TARN_NOT_FOUND = 3,
  TARN_ALREADY_EXISTS = 4,
  TARN_CONFLICT = 5,
  TARN_EXPIRED = 6,
  TARN_CORRUPT = 7,
  TARN_IO = 8,
  TARN_CANCELLED = 9,
  TARN_TIMED_OUT = 10,
  TARN_OTHER = 11,
  TARN_OUTCOME_UNKNOWN = 12, /* The only kind after which a write may have landed. */
  TARN_ALREADY_COMMITTED = 13
} tarn_kind;

typedef struct tarn_error tarn_error;

tarn_kind tarn_error_kind(const tarn_error* error);        /* TARN_OK for NULL. */
const char* tarn_error_kind_name(const tarn_error* error); /* Such as "conflict". */
const char* tarn_error_message(const tarn_error* error);   /* Lasts as long as the error. */
void tarn_error_free(tarn_error* error); /* Like every _free and _close, it takes NULL. */

/* Tables */

typedef struct tarn_table tarn_table;

typedef struct tarn_strings {
  const char* const* items;
  size_t count;
} tarn_strings;

typedef struct tarn_open_options {
  const char* cache_directory;
  const char* catalog_token;
} tarn_open_options;

typedef struct tarn_create_options {
  tarn_strings key; /* None for an append table. */
  tarn_strings partition_by;
  tarn_strings table_options; /* Each as "name=value". */
  tarn_open_options open;
} tarn_create_options;

/* `address` is a folder, an s3:// URL, `TABLE#NAME` or a table in a REST catalog. */
tarn_error* tarn_table_open(const char* address, const tarn_open_options* options,
                            tarn_table** out);
tarn_error* tarn_table_create(const char* address, struct ArrowSchema* columns,
                              const tarn_create_options* options, tarn_table** out);

/* Waits for the compaction that writes through this handle have started. */
void tarn_table_close(tarn_table* table);

/* The current columns, and those of the primary key in its order. Either may be NULL. */
tarn_error* tarn_table_schema(const tarn_table* table, struct ArrowSchema* columns,
                              struct ArrowSchema* key);

/* A schema as SQL with its exact Paimon types, such as "ROW<`id` INT NOT NULL, `code` CHAR(3)>". */
tarn_error* tarn_schema_to_sql(struct ArrowSchema* schema, char** out);
void tarn_string_free(char* text);

/* Writing. Each call is one commit, durable on return. `snapshot`, unless NULL, receives the id of
 * a snapshot that shows it. */

enum { TARN_INSERT = 0, TARN_UPDATE_BEFORE = 1, TARN_UPDATE_AFTER = 2, TARN_DELETE = 3 };

/* `kinds` has one of the above for each row, or is NULL to upsert all. */
tarn_error* tarn_table_write(tarn_table* table, struct ArrowSchema* schema, struct ArrowArray* rows,
                             const int8_t* kinds, int64_t* snapshot);
/* Upserts a stream of any size. If the stream fails, nothing is written. */
tarn_error* tarn_table_write_stream(tarn_table* table, struct ArrowArrayStream* rows,
                                    int64_t* snapshot);
tarn_error* tarn_table_delete(tarn_table* table, struct ArrowSchema* schema,
                              struct ArrowArray* keys, int64_t* snapshot);

/* Scanning */

typedef struct tarn_scan_options {
  tarn_strings columns;
  const char* where; /* A SQL condition. */
  const char* at;    /* A snapshot id, a tag or a time. */
} tarn_scan_options;

tarn_error* tarn_table_scan(const tarn_table* table, const tarn_scan_options* options,
                            struct ArrowArrayStream* out);

/* The failure of a scan's stream with its kind, or NULL if it has not failed. */
tarn_error* tarn_scan_error(const struct ArrowArrayStream* scan);

/* Lookups */

typedef struct tarn_lookup tarn_lookup;

typedef struct tarn_lookup_options {
  tarn_strings columns;
  const char* at;
  const char* where;
  tarn_strings by; /* Other columns than the primary key. A key may then match many rows. */
  bool full_cache;
  int64_t refresh_interval_ms; /* TARN_REFRESH_ALWAYS asks storage on every call. */
  int64_t cache_bytes;
  int64_t memory_bytes;
  /* Cache only the buckets of one share in `share_count`. Other keys are read from storage. */
  int32_t share_index;
  int32_t share_count;
} tarn_lookup_options;

enum { TARN_REFRESH_ALWAYS = -1 };

typedef enum tarn_wait {
  TARN_WAIT = 0,
  TARN_NO_WAIT = 1 /* Keys that need storage are left pending, for an _async call. */
} tarn_wait;

tarn_error* tarn_lookup_open(const tarn_table* table, const tarn_lookup_options* options,
                             tarn_lookup** out);
/* Asynchronous calls that are under way go on, and their callbacks run. */
void tarn_lookup_close(tarn_lookup* lookup);

/* The columns returned, and those of a key in the order that calls take them. Either may be NULL.
 */
tarn_error* tarn_lookup_schema(const tarn_lookup* lookup, struct ArrowSchema* columns,
                               struct ArrowSchema* key);

/* Builds the missing lookup files now, as far as the cache's budget allows. */
tarn_error* tarn_lookup_warm(tarn_lookup* lookup);

typedef struct tarn_stats {
  int64_t hits;
  int64_t misses;
  int64_t cold_reads;
  int64_t mapped_bytes;
  int64_t snapshot;
  int64_t snapshot_lag;
  int64_t refresh_age_ms;
} tarn_stats;

tarn_error* tarn_lookup_stats(const tarn_lookup* lookup, tarn_stats* out);

/* Lookups of batches, in Arrow */

enum { TARN_ABSENT = 0, TARN_FOUND = 1, TARN_PENDING = 2 };

/* From one snapshot. In the order of the keys, it has each key's rows, or one row of nulls. */
typedef struct tarn_answer {
  struct ArrowSchema schema;
  struct ArrowArray rows;
  const uint8_t* outcomes;    /* For each row, one of the above. */
  const uint32_t* key_of_row; /* NULL if row i answers key i. */
  int64_t snapshot;
} tarn_answer;

/* Releases `schema` and `rows` too, unless they were moved out. */
void tarn_answer_free(tarn_answer* answer);

/* `keys` has the key's columns, under their names. */
tarn_error* tarn_lookup_find(tarn_lookup* lookup, struct ArrowSchema* schema,
                             struct ArrowArray* keys, tarn_wait wait, tarn_answer** out);

/* Never waits for storage. `done` is called once, with an error or an answer that it must free:
 * before this returns if all keys are warm, and otherwise on a thread of Tarn's, which it should
 * not hold up. */
void tarn_lookup_find_async(tarn_lookup* lookup, struct ArrowSchema* schema,
                            struct ArrowArray* keys,
                            void (*done)(void* context, tarn_error* error, tarn_answer* answer),
                            void* context);

/* Lookups of plain values */

typedef enum tarn_form {
  TARN_NULL = 0,
  /* Integers; booleans as 0 and 1; dates in days; times in milliseconds; timestamps in
   * milliseconds up to precision 3, microseconds up to 6, and else nanoseconds. */
  TARN_INTEGER = 1,
  TARN_REAL = 2,
  /* Text and binary, with no terminator. A decimal in a row is its 16 bytes, as in Arrow. In a key,
   * bytes are parsed as text if the column holds something else, a decimal included. */
  TARN_BYTES = 3,
  /* An array's elements, a row's members, or a map's keys and values in turn. Not in keys. */
  TARN_ITEMS = 4
} tarn_form;

typedef struct tarn_value {
  tarn_form form;
  uint32_t size; /* Of `bytes` or `items`. */
  union {
    int64_t integer;
    double real;
    const char* bytes;
    const struct tarn_value* items;
  } as;
} tarn_value;

/* The rows that matched, from one snapshot and in the order of the keys. What it points to lasts
 * until it is reused or freed. */
typedef struct tarn_rows {
  size_t count;
  size_t columns;
  const tarn_value* values; /* Row after row. */
  const uint32_t* key_of_row;
  bool pending; /* With TARN_NO_WAIT: a key needs storage, and none was answered. */
  int64_t snapshot;
  /* Stands for the columns and their types, which follow the table's. 0 after a miss of one key. */
  uint64_t schema_id;
} tarn_rows;

/* Reuse it, one per thread, and a warm lookup of one primary key allocates nothing. */
tarn_rows* tarn_rows_new(void);
void tarn_rows_free(tarn_rows* rows);

/* The columns that `schema_id` stands for. */
tarn_error* tarn_rows_schema(const tarn_rows* rows, struct ArrowSchema* out);

/* `keys` has `key_count` keys of `key_size` values each. After an error `out` has no rows. */
tarn_error* tarn_lookup_get(tarn_lookup* lookup, const tarn_value* keys, size_t key_size,
                            size_t key_count, tarn_wait wait, tarn_rows* out);

/* Like tarn_lookup_find_async(). The keys are copied. */
void tarn_lookup_get_async(tarn_lookup* lookup, const tarn_value* keys, size_t key_size,
                           size_t key_count,
                           void (*done)(void* context, tarn_error* error, tarn_rows* rows),
                           void* context);

/* Which of `share_count` shares has the key. An error says why if the key does not decide that. */
tarn_error* tarn_lookup_share_of(const tarn_lookup* lookup, const tarn_value* key, size_t key_size,
                                 int32_t share_count, int32_t* out);

/* Following. A follower is for one thread at a time, except for tarn_follower_cancel(). */

typedef struct tarn_follower tarn_follower;

typedef enum tarn_change_mode {
  TARN_UPSERTS = 0,
  TARN_DIFF = 1,
  TARN_CHANGELOG = 2
} tarn_change_mode;

typedef struct tarn_follow_options {
  const char* from; /* "earliest", "latest" or a snapshot id. By default all rows, then changes. */
  const char* consumer;
  tarn_change_mode mode;
  bool until_end;
} tarn_follow_options;

tarn_error* tarn_follower_open(const tarn_table* table, const tarn_follow_options* options,
                               tarn_follower** out);
void tarn_follower_close(tarn_follower* follower);

/* The table's columns after `_op` ("+I", "-U", "+U" or "-D") and `_snapshot`. */
tarn_error* tarn_follower_schema(const tarn_follower* follower, struct ArrowSchema* out);

/* The next changes; at the end of the stream, a released array. A negative time-out waits for ever.
 * After TARN_TIMED_OUT it may be called again. `ends_snapshot`, unless NULL, receives whether these
 * changes complete their snapshot. */
tarn_error* tarn_follower_next(tarn_follower* follower, int64_t timeout_ms, struct ArrowArray* out,
                               bool* ends_snapshot);

/* Durably moves the consumer past the snapshots that have been returned whole. */
tarn_error* tarn_follower_acknowledge(tarn_follower* follower);

/* Makes the current and every later tarn_follower_next() fail with TARN_CANCELLED. */
void tarn_follower_cancel(tarn_follower* follower);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* TARN_C_H */
