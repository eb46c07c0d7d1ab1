package tarn.flink;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;
import org.apache.flink.table.api.TableException;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.functions.AsyncLookupFunction;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Answers warm keys on the caller's thread, and cold ones on threads of its own.
 *
 * <p>A cold key never waits for a batch to fill. It goes at once if a thread is free, and otherwise
 * with the others that have come by the time one is. Flink's buffer capacity bounds their number.
 */
public final class AsyncLookup extends AsyncLookupFunction {
  private static final long serialVersionUID = 1;
  private static final Logger LOG = LoggerFactory.getLogger(AsyncLookup.class);
  private static final int THREADS = 32;
  private static final int MOST_IN_A_BATCH = 256;

  private final Join join;
  private transient TaskLookup lookup;
  private transient BlockingQueue<Request> cold;
  private transient ThreadPoolExecutor threads;
  private transient volatile RuntimeException failure;

  AsyncLookup(Join join) {
    this.join = join;
  }

  @Override
  public void open(FunctionContext context) {
    lookup = new TaskLookup(join, context, true);
    cold = new LinkedBlockingQueue<>();
    threads =
        new ThreadPoolExecutor(
            THREADS,
            THREADS,
            10,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(),
            // Flink's own handler would end the task manager.
            new ExecutorThreadFactory(
                "tarn-cold-keys", (thread, error) -> LOG.warn("{} failed.", thread, error))) {
          @Override
          protected void terminated() {
            lookup.close();
          }
        };
    threads.allowCoreThreadTimeOut(true);
  }

  /** Synchronized, since Flink retries a miss on another thread, even after {@link #close}. */
  @Override
  public synchronized CompletableFuture<Collection<RowData>> asyncLookup(RowData key) {
    if (failure != null) {
      throw failure;
    }
    if (threads.isShutdown()) {
      throw new TableException("The task has ended.");
    }
    Collection<RowData> warm;
    try {
      warm = lookup.findOne((GenericRowData) key, false);
    } catch (RuntimeException error) {
      throw remember(error);
    }
    if (warm != null) {
      return CompletableFuture.completedFuture(warm);
    }
    Request request = new Request((GenericRowData) key);
    cold.add(request);
    threads.execute(this::answerCold);
    return request;
  }

  /** It does not wait for storage: the last thread to come back closes the lookup. */
  @Override
  public synchronized void close() {
    if (threads != null) {
      cold.clear();
      threads.shutdown();
    }
  }

  private RuntimeException remember(Throwable error) {
    if (failure == null) {
      LOG.error("A lookup in {} failed.", join.settings.path, error);
    }
    failure = new TableException(error.getMessage(), error);
    return failure;
  }

  private void answerCold() {
    List<Request> batch = new ArrayList<>();
    if (cold.drainTo(batch, MOST_IN_A_BATCH) == 0) {
      return;
    }
    try {
      List<List<RowData>> rows =
          lookup.findAll(batch.stream().map(request -> request.key).collect(Collectors.toList()));
      for (int i = 0; i < batch.size(); i++) {
        batch.get(i).complete(rows.get(i));
      }
    } catch (RuntimeException | Error error) {
      // After the task's end nobody waits, and the job's classes may no longer load.
      if (!threads.isShutdown()) {
        RuntimeException told = remember(error);
        batch.forEach(request -> request.completeExceptionally(told));
      }
    }
  }

  private static final class Request extends CompletableFuture<Collection<RowData>> {
    final GenericRowData key;

    Request(GenericRowData key) {
      this.key = key;
    }

    /**
     * Flink 2.2's retry waits with this, takes a failure for a miss, and would join the row with
     * nulls. So it is not told, and the task fails at its next key or at Flink's time-out.
     */
    @Override
    public CompletableFuture<Collection<RowData>> whenCompleteAsync(
        BiConsumer<? super Collection<RowData>, ? super Throwable> retry) {
      return super.whenCompleteAsync(
          (rows, error) -> {
            if (error == null) {
              retry.accept(rows, null);
            }
          });
    }
  }
}
