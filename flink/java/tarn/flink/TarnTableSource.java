package tarn.flink;

import java.util.List;
import java.util.Optional;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.LookupTableSource;
import org.apache.flink.table.connector.source.abilities.SupportsLookupCustomShuffle;
import org.apache.flink.table.connector.source.abilities.SupportsProjectionPushDown;
import org.apache.flink.table.connector.source.lookup.AsyncLookupFunctionProvider;
import org.apache.flink.table.connector.source.lookup.LookupFunctionProvider;
import org.apache.flink.table.functions.AsyncLookupFunction;
import org.apache.flink.table.functions.LookupFunction;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.RowType;

/** A table as Flink's planner sees it. */
final class TarnTableSource
    implements LookupTableSource, SupportsProjectionPushDown, SupportsLookupCustomShuffle {
  private final Settings settings;
  private final List<String> primaryKey;
  private RowType columns;

  /** The planner asks for a join's partitioner right after its functions. */
  private Join lastJoin;

  TarnTableSource(Settings settings, RowType columns, List<String> primaryKey) {
    this.settings = settings;
    this.columns = columns;
    this.primaryKey = primaryKey;
  }

  @Override
  public LookupRuntimeProvider getLookupRuntimeProvider(LookupContext context) {
    Join join = new Join(settings, columns, primaryKey, context);
    lastJoin = join;
    return settings.async ? new Both(join) : LookupFunctionProvider.of(new SyncLookup(join));
  }

  @Override
  public Optional<InputDataPartitioner> getPartitioner() {
    return Optional.of(new BucketPartitioner(lastJoin));
  }

  @Override
  public boolean supportsNestedProjection() {
    return false;
  }

  @Override
  public void applyProjection(int[][] fields, DataType projected) {
    columns = (RowType) projected.getLogicalType();
  }

  @Override
  public DynamicTableSource copy() {
    return new TarnTableSource(settings, columns, primaryKey);
  }

  @Override
  public String asSummaryString() {
    return "Tarn";
  }

  /** Flink prefers the asynchronous function, unless a hint or the plan needs the other. */
  private static final class Both implements LookupFunctionProvider, AsyncLookupFunctionProvider {
    private final Join join;

    Both(Join join) {
      this.join = join;
    }

    @Override
    public LookupFunction createLookupFunction() {
      return new SyncLookup(join);
    }

    @Override
    public AsyncLookupFunction createAsyncLookupFunction() {
      return new AsyncLookup(join);
    }
  }
}
