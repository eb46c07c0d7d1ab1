package tarn.flink;

import static org.apache.flink.configuration.ConfigOptions.key;

import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.table.api.ValidationException;

/** The options in a table's WITH clause, which docs/flink.md describes. */
final class Settings implements Serializable {
  private static final long serialVersionUID = 1;

  enum Cache {
    PARTIAL,
    FULL
  }

  static final ConfigOption<String> PATH = key("path").stringType().noDefaultValue();
  static final ConfigOption<String> AT = key("at").stringType().defaultValue("");
  static final ConfigOption<String> TOKEN = key("catalog-token").stringType().defaultValue("");
  static final ConfigOption<Boolean> ASYNC = key("lookup.async").booleanType().defaultValue(false);
  static final ConfigOption<Cache> CACHE =
      key("lookup.cache").enumType(Cache.class).defaultValue(Cache.PARTIAL);
  static final ConfigOption<String> CACHE_DIRECTORY =
      key("lookup.cache-directory").stringType().defaultValue("");
  static final ConfigOption<MemorySize> CACHE_SIZE =
      key("lookup.cache-max-disk-size").memoryType().noDefaultValue();
  static final ConfigOption<MemorySize> MEMORY_SIZE =
      key("lookup.cache-max-memory-size").memoryType().noDefaultValue();
  static final ConfigOption<Duration> REFRESH =
      key("lookup.continuous.discovery-interval").durationType().noDefaultValue();

  static final Set<ConfigOption<?>> OPTIONAL =
      Set.of(AT, TOKEN, ASYNC, CACHE, CACHE_DIRECTORY, CACHE_SIZE, MEMORY_SIZE, REFRESH);

  // As tarn_lookup_options has them.
  private static final long DEFAULT = 0;
  private static final long REFRESH_ALWAYS = -1;

  final String path;
  final boolean async;
  final String at;
  private final String token;
  private final boolean fullCache;
  private final String cacheDirectory;
  private final long cacheBytes;
  private final long memoryBytes;
  private final long refreshMs;

  Settings(ReadableConfig options) {
    path = options.get(PATH);
    async = options.get(ASYNC);
    at = options.get(AT);
    token = options.get(TOKEN);
    fullCache = options.get(CACHE) == Cache.FULL;
    cacheDirectory = options.get(CACHE_DIRECTORY);
    cacheBytes = bytes(options, CACHE_SIZE);
    memoryBytes = bytes(options, MEMORY_SIZE);
    refreshMs =
        options
            .getOptional(REFRESH)
            .map(time -> time.toMillis() == 0 ? REFRESH_ALWAYS : time.toMillis())
            .orElse(DEFAULT);
    if (!at.isEmpty() && refreshMs != DEFAULT) {
      throw new ValidationException(
          "With 'at' the table stays at one snapshot, so '" + REFRESH.key() + "' has no meaning.");
    }
  }

  private static long bytes(ReadableConfig options, ConfigOption<MemorySize> size) {
    // Zero would mean the default, and one byte holds nothing either.
    return options.getOptional(size).map(given -> Math.max(given.getBytes(), 1)).orElse(DEFAULT);
  }

  long openTable() {
    NativeLibrary.load();
    return Native.openTable(Native.utf8(path), Native.utf8(cacheDirectory), Native.utf8(token));
  }

  /** Unless it {@code servesRows}, it loads none. */
  long openLookup(
      List<String> columns, List<String> by, int share, int shares, boolean servesRows) {
    long table = openTable();
    try {
      return Native.openLookup(
          table,
          Native.utf8(columns),
          Native.utf8(by),
          Native.utf8(at),
          fullCache && servesRows,
          refreshMs,
          cacheBytes,
          memoryBytes,
          share,
          shares);
    } finally {
      Native.closeTable(table);
    }
  }

  /** Equal for settings that open the same lookup. */
  Object identity() {
    return List.of(path, at, token, fullCache, cacheDirectory, cacheBytes, memoryBytes, refreshMs);
  }
}
