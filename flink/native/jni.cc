// The native methods of tarn.flink.Native, over the C interface.
//
// Keys and rows cross in one buffer, so that a lookup is one call that makes none back into Java.
// A value is its tarn_form in one byte, then 8 bytes for a number, a 32-bit size and that many
// bytes, or a 32-bit count and that many values. Numbers are in the machine's byte order.
//
// No thread of Tarn's runs this code, so the JVM may unload it with a job's classes.
#include <jni.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/c.h"

namespace {

constexpr jint kPending = -1;

void Check(tarn_error* error) {
  if (error == nullptr) [[likely]] {
    return;
  }
  const std::unique_ptr<tarn_error, void (*)(tarn_error*)> owned(error, tarn_error_free);
  throw std::runtime_error(tarn_error_message(error));
}

// Text crosses as bytes, since JNI's own strings are not quite UTF-8.
jbyteArray ToJava(JNIEnv* env, std::string_view text) {
  const auto size = static_cast<jsize>(text.size());
  jbyteArray bytes = env->NewByteArray(size);
  if (bytes == nullptr) return nullptr;
  env->SetByteArrayRegion(bytes, 0, size, reinterpret_cast<const jbyte*>(text.data()));
  return bytes;
}

std::string FromJava(JNIEnv* env, jbyteArray bytes) {
  std::string text(env->GetArrayLength(bytes), 0);
  env->GetByteArrayRegion(bytes, 0, static_cast<jsize>(text.size()),
                          reinterpret_cast<jbyte*>(text.data()));
  if (text.find('\0') != std::string::npos) {
    throw std::runtime_error("a name or an option holds the character NUL");
  }
  return text;
}

// Turns a failure of `work` into a Java exception, by Native.fail().
template <typename Work>
auto Guarded(JNIEnv* env, jclass native, const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& failure) {
    jmethodID fail = env->GetStaticMethodID(native, "fail", "([B)V");
    jbyteArray message = fail != nullptr ? ToJava(env, failure.what()) : nullptr;
    if (message != nullptr) env->CallStaticVoidMethod(native, fail, message);
    return {};
  }
}

class Names {
 public:
  Names(JNIEnv* env, jobjectArray given) {
    for (jsize i = 0; i < env->GetArrayLength(given); ++i) {
      auto* name = static_cast<jbyteArray>(env->GetObjectArrayElement(given, i));
      names_.push_back(FromJava(env, name));
      env->DeleteLocalRef(name);
    }
    for (const std::string& name : names_) items_.push_back(name.c_str());
  }

  tarn_strings strings() const { return {items_.data(), items_.size()}; }

 private:
  std::vector<std::string> names_;
  std::vector<const char*> items_;
};

// Takes over `schema`.
jbyteArray SqlOf(JNIEnv* env, ArrowSchema& schema) {
  char* sql = nullptr;
  Check(tarn_schema_to_sql(&schema, &sql));
  const std::unique_ptr<char, void (*)(char*)> owned(sql, tarn_string_free);
  return ToJava(env, sql);
}

template <typename T>
T* At(jlong handle) {
  return reinterpret_cast<T*>(handle);
}

// One thread's buffer, and its last answer.
class Session {
 public:
  std::vector<char>& Reserve(size_t size) {
    constexpr size_t kMostBytes = size_t{1} << 30;  // A Java array holds twice that.
    if (size <= buffer_.size()) [[likely]] {
      return buffer_;
    }
    if (size > kMostBytes) throw std::runtime_error("a lookup's keys or rows are over 1 GB");
    buffer_.resize(std::min(2 * size, kMostBytes));
    return buffer_;
  }

  // The values view the buffer.
  const tarn_value* ReadKeys(size_t values) {
    keys_.resize(values);
    const char* next = buffer_.data();
    for (tarn_value& value : keys_) {
      value.form = static_cast<tarn_form>(*next++);
      if (value.form == TARN_BYTES) {
        std::memcpy(&value.size, next, sizeof(value.size));
        value.as.bytes = next + sizeof(value.size);
        next = value.as.bytes + value.size;
      } else {
        std::memcpy(&value.as.integer, next, sizeof(int64_t));
        next += sizeof(int64_t);
      }
    }
    return keys_.data();
  }

  tarn_rows* rows() { return rows_.get(); }

  // Writes the schema's id, the number of rows, and each row after the index of its key. Returns
  // the size of that. The buffer moves only if that is more than it held.
  jint WriteRows() {
    const tarn_rows& rows = *rows_;
    const size_t size = sizeof(uint64_t) + sizeof(uint32_t) * (1 + rows.count) +
                        SizeOf(rows.values, rows.count * rows.columns);
    char* next = Reserve(size).data();
    next = Put(Put(next, rows.schema_id), static_cast<uint32_t>(rows.count));
    for (size_t row = 0; row < rows.count; ++row) {
      next = Put(next, rows.key_of_row[row]);
      next = PutValues(next, rows.values + row * rows.columns, rows.columns);
    }
    return static_cast<jint>(size);
  }

 private:
  static size_t SizeOf(const tarn_value* values, size_t count) {
    size_t size = count;
    for (const tarn_value* value = values; value != values + count; ++value) {
      if (value->form == TARN_BYTES) {
        size += sizeof(value->size) + value->size;
      } else if (value->form == TARN_ITEMS) {
        size += sizeof(value->size) + SizeOf(value->as.items, value->size);
      } else if (value->form != TARN_NULL) {
        size += sizeof(int64_t);
      }
    }
    return size;
  }

  template <typename T>
  static char* Put(char* next, const T& number) {
    std::memcpy(next, &number, sizeof(T));
    return next + sizeof(T);
  }

  static char* PutValues(char* next, const tarn_value* values, size_t count) {
    for (const tarn_value* value = values; value != values + count; ++value) {
      *next++ = static_cast<char>(value->form);
      if (value->form == TARN_BYTES) {
        next = std::copy_n(value->as.bytes, value->size, Put(next, value->size));
      } else if (value->form == TARN_ITEMS) {
        next = PutValues(Put(next, value->size), value->as.items, value->size);
      } else if (value->form != TARN_NULL) {
        next = Put(next, value->as);
      }
    }
    return next;
  }

  std::vector<char> buffer_;
  std::vector<tarn_value> keys_;
  const std::unique_ptr<tarn_rows, void (*)(tarn_rows*)> rows_{tarn_rows_new(), tarn_rows_free};
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

JNIEXPORT jlong Java_tarn_flink_Native_openTable(JNIEnv* env, jclass native, jbyteArray path,
                                                 jbyteArray cache_directory, jbyteArray token) {
  return Guarded(env, native, [&] {
    const std::string directory = FromJava(env, cache_directory);
    const std::string secret = FromJava(env, token);
    const tarn_open_options options{directory.c_str(), secret.c_str()};
    tarn_table* table = nullptr;
    Check(tarn_table_open(FromJava(env, path).c_str(), &options, &table));
    return reinterpret_cast<jlong>(table);
  });
}

JNIEXPORT void Java_tarn_flink_Native_closeTable(JNIEnv*, jclass, jlong table) {
  tarn_table_close(At<tarn_table>(table));
}

JNIEXPORT jbyteArray Java_tarn_flink_Native_tableType(JNIEnv* env, jclass native, jlong table,
                                                      jbyteArray at) {
  return Guarded(env, native, [&] {
    const std::string when = FromJava(env, at);
    ArrowSchema schema{};
    if (when.empty()) {
      Check(tarn_table_schema(At<tarn_table>(table), &schema, nullptr));
    } else {
      const tarn_scan_options options{.at = when.c_str()};
      ArrowArrayStream scan{};
      Check(tarn_table_scan(At<tarn_table>(table), &options, &scan));
      scan.get_schema(&scan, &schema);
      tarn_error* error = tarn_scan_error(&scan);
      scan.release(&scan);
      Check(error);
    }
    return SqlOf(env, schema);
  });
}

JNIEXPORT jbyteArray Java_tarn_flink_Native_keyType(JNIEnv* env, jclass native, jlong table) {
  return Guarded(env, native, [&] {
    ArrowSchema schema{};
    Check(tarn_table_schema(At<tarn_table>(table), nullptr, &schema));
    return SqlOf(env, schema);
  });
}

JNIEXPORT jlong Java_tarn_flink_Native_openLookup(JNIEnv* env, jclass native, jlong table,
                                                  jobjectArray columns, jobjectArray by,
                                                  jbyteArray at, jboolean full_cache,
                                                  jlong refresh_ms, jlong cache_bytes,
                                                  jlong memory_bytes, jint share, jint shares) {
  return Guarded(env, native, [&] {
    const Names column_names(env, columns);
    const Names by_names(env, by);
    const std::string when = FromJava(env, at);
    const tarn_lookup_options options{.columns = column_names.strings(),
                                      .at = when.c_str(),
                                      .by = by_names.strings(),
                                      .full_cache = full_cache != 0,
                                      .refresh_interval_ms = refresh_ms,
                                      .cache_bytes = cache_bytes,
                                      .memory_bytes = memory_bytes,
                                      .share_index = share,
                                      .share_count = shares};
    tarn_lookup* lookup = nullptr;
    Check(tarn_lookup_open(At<tarn_table>(table), &options, &lookup));
    return reinterpret_cast<jlong>(lookup);
  });
}

JNIEXPORT void Java_tarn_flink_Native_closeLookup(JNIEnv*, jclass, jlong lookup) {
  tarn_lookup_close(At<tarn_lookup>(lookup));
}

JNIEXPORT jbyteArray Java_tarn_flink_Native_lookupType(JNIEnv* env, jclass native, jlong lookup) {
  return Guarded(env, native, [&] {
    ArrowSchema schema{};
    Check(tarn_lookup_schema(At<tarn_lookup>(lookup), &schema, nullptr));
    return SqlOf(env, schema);
  });
}

JNIEXPORT jlong Java_tarn_flink_Native_statistic(JNIEnv* env, jclass native, jlong lookup,
                                                 jint which) {
  return Guarded(env, native, [&]() -> jlong {
    tarn_stats now{};
    Check(tarn_lookup_stats(At<tarn_lookup>(lookup), &now));
    // In the order of Native.STATISTICS.
    return std::array{now.snapshot, now.snapshot_lag, now.refresh_age_ms, now.cold_reads,
                      now.mapped_bytes}
        .at(which);
  });
}

JNIEXPORT jlong Java_tarn_flink_Native_openSession(JNIEnv* env, jclass native) {
  return Guarded(env, native, [] { return reinterpret_cast<jlong>(new Session); });
}

JNIEXPORT void Java_tarn_flink_Native_closeSession(JNIEnv*, jclass, jlong session) {
  delete At<Session>(session);
}

JNIEXPORT jobject Java_tarn_flink_Native_buffer(JNIEnv* env, jclass native, jlong session,
                                                jlong size) {
  return Guarded(env, native, [&] {
    std::vector<char>& buffer = At<Session>(session)->Reserve(size);
    return env->NewDirectByteBuffer(buffer.data(), std::ssize(buffer));
  });
}

JNIEXPORT jint Java_tarn_flink_Native_get(JNIEnv* env, jclass native, jlong session_handle,
                                          jlong lookup, jint key_size, jint keys, jboolean wait) {
  return Guarded(env, native, [&] {
    Session& session = *At<Session>(session_handle);
    const tarn_value* values = session.ReadKeys(static_cast<size_t>(key_size) * keys);
    Check(tarn_lookup_get(At<tarn_lookup>(lookup), values, key_size, keys,
                          wait ? TARN_WAIT : TARN_NO_WAIT, session.rows()));
    return session.rows()->pending ? kPending : session.WriteRows();
  });
}

JNIEXPORT jbyteArray Java_tarn_flink_Native_rowsType(JNIEnv* env, jclass native, jlong session) {
  return Guarded(env, native, [&] {
    ArrowSchema schema{};
    Check(tarn_rows_schema(At<Session>(session)->rows(), &schema));
    return SqlOf(env, schema);
  });
}

JNIEXPORT jint Java_tarn_flink_Native_shareOf(JNIEnv* env, jclass native, jlong session,
                                              jlong lookup, jint key_size, jint shares) {
  return Guarded(env, native, [&] {
    int32_t share = 0;
    Check(tarn_lookup_share_of(At<tarn_lookup>(lookup), At<Session>(session)->ReadKeys(key_size),
                               key_size, shares, &share));
    return share;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
