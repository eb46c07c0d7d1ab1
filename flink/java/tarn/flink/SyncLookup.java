package tarn.flink;

import java.util.Collection;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.LookupFunction;

/** Answers each key with one native call, on the task's thread. */
public final class SyncLookup extends LookupFunction {
  private static final long serialVersionUID = 1;

  private final Join join;
  private transient TaskLookup lookup;

  SyncLookup(Join join) {
    this.join = join;
  }

  @Override
  public void open(FunctionContext context) {
    lookup = new TaskLookup(join, context, false);
  }

  @Override
  public Collection<RowData> lookup(RowData key) {
    return lookup.findOne((GenericRowData) key, true);
  }

  @Override
  public void close() {
    if (lookup != null) {
      lookup.close();
    }
  }
}
