package tarn.flink;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.apache.flink.table.api.TableException;

/**
 * A native lookup, shared by a job's tasks in this process and closed by the last. Thread-safe.
 *
 * <p>The cached files are shared more widely, by all jobs and processes with one cache folder.
 *
 * <p>It is opened on a thread of its own, which counts as a user. Filling a full cache takes long
 * and cannot be interrupted, and Flink ends a task manager whose task outlasts its cancellation.
 */
final class SharedLookup {
  private static final Map<Object, SharedLookup> OPEN = new HashMap<>();

  private final Object identity;
  private final FutureTask<Long> opening;
  private int users; // Guarded by OPEN.
  private volatile long handle;

  private SharedLookup(Object identity, Callable<Long> open) {
    this.identity = identity;
    opening = new FutureTask<>(() -> handle = open.call());
  }

  /** Each call that returns needs a {@link #release}. */
  static SharedLookup acquire(Join join, int share, int shares, boolean servesRows) {
    List<String> columns = join.columns.getFieldNames();
    List<String> by = join.by();
    Object identity = List.of(join.settings.identity(), columns, by, share, shares, servesRows);
    Callable<Long> open = () -> join.settings.openLookup(columns, by, share, shares, servesRows);
    SharedLookup lookup;
    synchronized (OPEN) {
      lookup = OPEN.computeIfAbsent(identity, unused -> new SharedLookup(identity, open).start());
      lookup.users++;
    }
    try {
      lookup.opening.get();
      return lookup;
    } catch (ExecutionException failure) {
      lookup.release();
      throw new TableException(failure.getCause().getMessage(), failure.getCause());
    } catch (InterruptedException cancelled) {
      lookup.release();
      Thread.currentThread().interrupt();
      throw new TableException("Interrupted while opening " + join.settings.path, cancelled);
    }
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
    long last;
    synchronized (this) {
      last = handle;
      handle = 0;
    }
    // This waits for a refresh that is under way, which must not hold up the reporters.
    if (last != 0) {
      Native.closeLookup(last);
    }
  }

  /** The caller holds OPEN. */
  private SharedLookup start() {
    Thread opener =
        new Thread(
            () -> {
              opening.run();
              release();
            },
            "tarn-open");
    opener.setDaemon(true);
    opener.start();
    users++;
    return this;
  }
}
