package tarn.flink;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * A native lookup, shared by a job's tasks in this process and closed by the last. Thread-safe.
 *
 * <p>The cached files are shared more widely, by all jobs and processes with one cache folder.
 */
final class SharedLookup {
  private static final Map<Object, SharedLookup> OPEN = new HashMap<>();

  private final Object identity;
  private int users; // Guarded by OPEN.
  private volatile long handle;

  private SharedLookup(Object identity) {
    this.identity = identity;
  }

  /** Each call needs a {@link #release}. */
  static SharedLookup acquire(Join join, int share, int shares, boolean servesRows) {
    List<String> columns = join.columns.getFieldNames();
    Object identity =
        List.of(join.settings.identity(), columns, join.by(), share, shares, servesRows);
    SharedLookup lookup;
    synchronized (OPEN) {
      lookup = OPEN.computeIfAbsent(identity, SharedLookup::new);
      lookup.users++;
    }
    // Filling a full cache takes long, and holds up only those who want this one.
    synchronized (lookup) {
      try {
        if (lookup.handle == 0) {
          lookup.handle = join.settings.openLookup(columns, join.by(), share, shares, servesRows);
        }
      } finally {
        if (lookup.handle == 0) {
          lookup.release();
        }
      }
    }
    return lookup;
  }

  /** Valid until the caller's {@link #release}. */
  long handle() {
    return handle;
  }

  /** Flink's reporters may still ask after the last release. */
  synchronized long statistic(int which) {
    return handle == 0 ? 0 : Native.statistic(handle, which);
  }

  void release() {
    synchronized (OPEN) {
      if (--users > 0) {
        return;
      }
      OPEN.remove(identity);
    }
    synchronized (this) {
      if (handle != 0) {
        Native.closeLookup(handle);
      }
      handle = 0;
    }
  }
}
