package tarn.flink;

import org.apache.flink.table.api.TableException;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.connector.source.abilities.SupportsLookupCustomShuffle.InputDataPartitioner;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;

/**
 * Sends each key to the task that holds its bucket. It does not look for a rescale, which would put
 * a key's changes out of order.
 */
final class BucketPartitioner implements InputDataPartitioner {
  private static final long serialVersionUID = 1;

  private final Join join;
  private transient volatile ThreadLocal<Router> routers;

  /** Fails, at planning, if the join's key does not tell its bucket. */
  BucketPartitioner(Join join) {
    this.join = join;
    try (Router router = new Router(join)) {
      for (int part = 0; part < router.codec.keySize(); part++) {
        router.session.putNumber(Native.NULL, 0);
      }
      router.session.shareOf(router.lookup, router.codec.keySize(), 2);
    } catch (TableException failure) {
      throw new ValidationException(
          "The hint 'shuffle' cannot be followed. " + failure.getMessage(), failure);
    }
  }

  @Override
  public int partition(RowData key, int tasks) {
    if (routers == null) {
      routers = ThreadLocal.withInitial(this::openUntilThreadEnds);
    }
    Router router = routers.get();
    return router.codec.writeKey((GenericRowData) key, router.session)
        ? router.session.shareOf(router.lookup, router.codec.keySize(), tasks)
        : 0;
  }

  /** Flink never closes a partitioner, but a task's threads end with it. */
  private Router openUntilThreadEnds() {
    Router router = new Router(join);
    Thread task = Thread.currentThread();
    Thread closer =
        new Thread(
            () -> {
              while (task.isAlive()) {
                try {
                  task.join();
                } catch (InterruptedException ignored) {
                  // The task may still use the router.
                }
              }
              router.close();
            },
            "tarn-partitioner");
    closer.setDaemon(true);
    closer.start();
    return router;
  }

  private static final class Router implements AutoCloseable {
    final SharedLookup lookup;
    final Codec codec;
    final Session session;

    Router(Join join) {
      // As a share, which is refused where it would need an index of every row.
      lookup = SharedLookup.acquire(join, 0, 2, false);
      try {
        codec = new Codec(join, Native.lookupType(lookup.handle()), 0);
        session = new Session();
      } catch (RuntimeException failure) {
        lookup.release();
        throw failure;
      }
    }

    @Override
    public void close() {
      session.close();
      lookup.release();
    }
  }
}
