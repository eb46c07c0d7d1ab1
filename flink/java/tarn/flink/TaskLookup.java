package tarn.flink;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import org.apache.flink.metrics.Counter;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.metrics.SimpleCounter;
import org.apache.flink.metrics.ThreadSafeSimpleCounter;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.functions.FunctionContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One task's lookups and their metrics. {@link #findOne} is for one thread at a time. */
final class TaskLookup implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(TaskLookup.class);
  private static final int KEYS_BETWEEN_SHARE_CHECKS = 256;

  private final Join join;
  private final Counter hits;
  private final Counter misses;
  private final int share;
  private final List<SharedLookup> acquired = new ArrayList<>();
  private int shares;
  private int keysSeen;
  private Session session;
  private volatile SharedLookup lookup;
  private volatile Codec codec;

  TaskLookup(Join join, FunctionContext context, boolean concurrent) {
    this.join = join;
    share = join.shuffled ? context.getTaskInfo().getIndexOfThisSubtask() : 0;
    shares = join.shuffled ? context.getTaskInfo().getNumberOfParallelSubtasks() : 1;
    MetricGroup metrics = context.getMetricGroup().addGroup("tarn");
    hits =
        metrics.counter("hits", concurrent ? new ThreadSafeSimpleCounter() : new SimpleCounter());
    misses =
        metrics.counter("misses", concurrent ? new ThreadSafeSimpleCounter() : new SimpleCounter());
    use(share, shares);
    try {
      session = new Session();
      codec = new Codec(join, Native.lookupType(lookup.handle()), 0);
    } finally {
      if (codec == null) {
        close();
      }
    }
    for (int i = 0; i < Native.STATISTICS.size(); i++) {
      int which = i;
      metrics.gauge(Native.STATISTICS.get(i), () -> lookup.statistic(which));
    }
  }

  /** The key's rows, or null if they need storage and it must not wait. */
  Collection<RowData> findOne(GenericRowData key, boolean wait) {
    Codec used = codec;
    if (shares > 1 && keysSeen++ % KEYS_BETWEEN_SHARE_CHECKS == 0) {
      checkShare(key, used);
    }
    if (!used.writeKey(key, session)) {
      return counted(Collections.emptyList());
    }
    Column.Reader in = session.get(lookup, used.keySize(), 1, wait);
    if (in == null) {
      return null;
    }
    Codec fitting = codecFor(in.nextLong(), used, session);
    if (fitting != used && !fitting.writesKeysAs(used)) {
      return findOne(key, wait);
    }
    int count = in.nextInt();
    if (count == 1) {
      in.nextInt();
      GenericRowData row = fitting.readRow(in);
      return counted(
          join.matches(key, row) ? Collections.singletonList(row) : Collections.emptyList());
    }
    List<RowData> rows = new ArrayList<>(count);
    for (; count > 0; count--) {
      in.nextInt();
      addIfMatching(key, fitting.readRow(in), rows);
    }
    return counted(rows);
  }

  /** Each key's rows, from one snapshot. It waits for storage. Thread-safe. */
  List<List<RowData>> findAll(List<GenericRowData> keys) {
    Codec used = codec;
    List<List<RowData>> rows = new ArrayList<>();
    List<Integer> sent = new ArrayList<>();
    try (Session own = new Session()) {
      for (GenericRowData key : keys) {
        if (used.writeKey(key, own)) {
          sent.add(rows.size());
        }
        rows.add(new ArrayList<>(1));
      }
      if (!sent.isEmpty()) {
        Column.Reader in = own.get(lookup, used.keySize(), sent.size(), true);
        Codec fitting = codecFor(in.nextLong(), used, own);
        if (!fitting.writesKeysAs(used)) {
          return findAll(keys);
        }
        for (int count = in.nextInt(); count > 0; count--) {
          int key = sent.get(in.nextInt());
          addIfMatching(keys.get(key), fitting.readRow(in), rows.get(key));
        }
      }
    }
    rows.forEach(this::counted);
    return rows;
  }

  /** No call may be under way. */
  @Override
  public void close() {
    if (session != null) {
      session.close();
    }
    acquired.forEach(SharedLookup::release);
    acquired.clear();
  }

  private void use(int index, int count) {
    lookup = SharedLookup.acquire(join, index, count, true);
    acquired.add(lookup);
  }

  /**
   * Keys of another share come after the table is rescaled, or where Flink's batch scheduler merges
   * partitions. They would be read from storage each time.
   */
  private void checkShare(GenericRowData key, Codec used) {
    if (used.writeKey(key, session) && session.shareOf(lookup, used.keySize(), shares) != share) {
      LOG.warn(
          "A task gets keys of other tasks' buckets of {}, and now caches any.",
          join.settings.path);
      use(0, 1);
      shares = 1;
    }
  }

  private Codec codecFor(long schemaId, Codec used, Session answered) {
    if (schemaId == used.schemaId || schemaId == 0) {
      return used;
    }
    Codec made = new Codec(join, answered.rowsType(), schemaId);
    codec = made;
    return made;
  }

  private void addIfMatching(GenericRowData key, GenericRowData row, List<RowData> rows) {
    if (join.matches(key, row)) {
      rows.add(row);
    }
  }

  private List<RowData> counted(List<RowData> rows) {
    (rows.isEmpty() ? misses : hits).inc();
    return rows;
  }
}
