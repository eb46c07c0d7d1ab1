/* Publishing a snapshot, expiring old ones and finding the latest, as src/table/metadata/file_history.cc does.
 * tests/test_model.py checks it with spin.
 *
 * The model allows more than the code can do, which makes the search smaller and no weaker:
 *  - Once a file's deletion has been sent, each request may find it missing or holding anyone's
 *    snapshot. That covers every order of delayed and repeated PUTs and deletions.
 *  - A search for the latest snapshot starts at any id that was ever committed. That covers a
 *    remembered snapshot, and a hint that is stale, lost, late or repeated.
 *  - Writers and expirers take any snapshot of the history for the latest. A search changes
 *    nothing, so the reader shows for every caller that it gives no other.
 *
 * What a writer does after its PUT changes nothing either, but for deleting a stray. So each run
 * follows either the reader or, since writers are alike, the first writer to its verdict, while the
 * others only send requests. FOLLOW_ALL follows everyone at once.
 *
 * Each name in an #ifdef breaks one rule, to show that the rule is needed and the check can fail.
 * Variables are zeroed after their last use, so that equal states are seen to be equal. */

#include "store.pml"

#ifndef WINDOW
#define WINDOW 2 /* How many fingerprints the boundary keeps. */
#endif
#ifndef EXPIRERS
#define EXPIRERS 1
#endif
#ifndef LATE
#define LATE 1 /* 1 for an object store, where a request may land at any later time, and again. */
#endif
#ifndef FOLLOW_ALL
#define FOLLOW_ALL 0
#endif

mtype = { stored, exists, failed }; /* Replies to a PUT. */
mtype = { ours, not_ours, may_land }; /* What the reply and the file tell a writer. */

typedef Fingerprints { byte by_id[IDS + 1] }

/* The file tarn/boundary. It is missing while the boundary is 1. */
byte boundary = 1;
Fingerprints kept;

/* Requests that may still land. */
byte late_puts;          /* A bit for each writer that has sent a PUT of the id after the newest. */
byte late_from, late_to; /* A swap. The boundary only rises, so its id stands for its bytes. */
Fingerprints late_prints;

bool follows_reader;
bool too_old_to_know; /* No fault. A test looks for it, to show that the search gets that far. */

#define DOOMED 255 /* In `file`: its deletion has been sent. */

inline read_file(read_id, result) {
  if
  :: file[read_id] == DOOMED -> choose(result, NOBODY, WRITERS)
  :: else -> result = file[read_id]
  fi
}

inline delete_below(limit) {
  for (each : 1 .. IDS) { file[each] = (each < limit -> DOOMED : file[each]) }
}

inline land_put(landing_id, landing_writer) {
  late_puts = (landing_id > newest -> 0 : late_puts);
  put_if_absent(landing_id, landing_writer)
}

#ifdef BOUNDARY_BY_PLAIN_PUT
#define SWAP_APPLIES(from) true
#else
#define SWAP_APPLIES(from) (boundary == from)
#endif

inline land_swap(new_boundary, new_prints) {
  boundary = new_boundary;
  delete_below(boundary); /* Whatever the expirer is told. */
  for (each : 1 .. IDS) { kept.by_id[each] = new_prints.by_id[each] }
  if
  :: SWAP_APPLIES(late_from)
  :: else -> /* It can never land now. */
    late_from = 0; late_to = 0;
    for (each : 1 .. IDS) { late_prints.by_id[each] = NOBODY }
  fi
}

inline acknowledge() { note(lost_write, history[id] != me) }

inline report_lost() {
  note(repeated_write, history[id] == me || (id > newest && (late_puts & BIT(me))))
}

inline judge_by_fingerprint() {
  if
  :: kept.by_id[id] == NOBODY ->
#ifdef TOO_OLD_MEANS_LOST
    report_lost();
#endif
    note(too_old_to_know, true); too_old_to_know = false
  :: kept.by_id[id] == me -> acknowledge()
  :: else -> report_lost()
  fi;
  file[id] = DOOMED /* It deletes what may be its stray. */
}

proctype Writer(byte me) {
  byte id, content, seen_boundary;
  mtype reply, finding;
end:
  do
  :: atomic {
      choose(id, 1, (newest < IDS -> newest + 1 : IDS));
      if
      :: history[id] == me -> goto done /* New bytes for this id would be as another writer's. */
      :: else
      fi;
      if
      :: !FOLLOW_ALL && (follows_reader || me != 1) ->
        land_put(id, me); /* However long ago it was sent. */
        goto done
      :: else
      fi;
#ifdef WRITER_READS_BOUNDARY_FIRST
      seen_boundary = boundary
    }
    atomic {
#endif
      /* A client retries, so a copy may stay on its way whatever the reply. */
      late_puts = late_puts | ((LATE && id > newest) << me);
      read_file(id, content);
      if
      :: reply = (content == NOBODY -> stored : exists); land_put(id, me)
      :: LATE -> reply = exists; land_put(id, me) /* The retry meets the first try's file. */
      :: reply = failed; land_put(id, me)         /* The reply is lost. */
      :: reply = failed                           /* The request is lost, or delayed. */
      fi;
      content = NOBODY
    }
    atomic {
      read_file(id, content);
      if
      :: reply == stored || content == me -> finding = ours
#ifndef ABSENT_MEANS_LOST
      :: LATE && reply == failed && content == NOBODY -> finding = may_land
#endif
      :: else -> finding = not_ours
      fi;
      reply = 0; content = NOBODY
    }
    atomic {
#ifndef WRITER_READS_BOUNDARY_FIRST
      seen_boundary = boundary;
#endif
      if
#ifdef STRAY_DELETED_AT_BOUNDARY
      :: id == seen_boundary && seen_boundary > 1 -> judge_by_fingerprint()
#endif
      :: id < seen_boundary -> judge_by_fingerprint()
      :: else ->
        if
        :: finding == ours -> acknowledge()
        :: finding == not_ours -> report_lost()
        :: finding == may_land /* The outcome is unknown. */
        fi
      fi;
done:
      id = 0; seen_boundary = 0; finding = 0
    }
  od
}

proctype Expirer() {
  byte from, to, id, content;
  Fingerprints prints;
end:
  do
  :: atomic {
      boundary < newest;
      from = boundary;
      choose(to, from + 1, newest);
      for (each : 1 .. IDS) {
        prints.by_id[each] = (each + WINDOW > to -> kept.by_id[each] : NOBODY)
      }
      id = from
    }
    do
    :: atomic {
        id <= to;
        read_file(id, content);
        if
        :: content == NOBODY -> goto done /* Another expirer was faster. */
        :: else -> prints.by_id[id] = (id + WINDOW > to -> content : NOBODY); id++
        fi;
        content = NOBODY
      }
    :: atomic {
        id > to;
#ifdef DELETE_BEFORE_RAISING
        delete_below(to)
      }
      atomic {
#endif
        if
        :: SWAP_APPLIES(from) -> land_swap(to, prints)
        :: LATE && SWAP_APPLIES(from) ->
          late_from = from; late_to = to;
          for (each : 1 .. IDS) { late_prints.by_id[each] = prints.by_id[each] }
        :: skip /* It is refused, or lost. */
        fi;
done:
        from = 0; to = 0; id = 0;
        for (each : 1 .. IDS) { prints.by_id[each] = NOBODY }
        break
      }
    od
  od
}

proctype Reader() {
  byte at_least, id, content, seen_boundary;
  /* It is owed every commit that has landed, acknowledged or not. Id 0 is an empty table. */
  atomic { at_least = newest; choose(id, 0, newest) }
search:
#ifdef READER_READS_BOUNDARY_FIRST
  seen_boundary = boundary;
#endif
  do
  :: atomic { file[id + 1] != NOBODY -> id++ }
  :: atomic { file[id + 1] == NOBODY || file[id + 1] == DOOMED -> break }
  od;
  atomic { read_file(id, content) }
  atomic {
#ifndef READER_READS_BOUNDARY_FIRST
    seen_boundary = boundary;
#endif
    if
    :: id < seen_boundary && seen_boundary > 1 ->
      id = seen_boundary; content = NOBODY; seen_boundary = 0;
      goto search
    :: else -> note(misled_reader, id < at_least || content != history[id])
    fi;
    at_least = 0; id = 0; content = NOBODY; seen_boundary = 0
  }
}

/* Lands the requests that are on their way. */
proctype Network() {
  byte id, writer;
end:
  do
  :: atomic { late_to != 0 -> land_swap(late_to, late_prints) }
  :: atomic {
      late_puts != 0;
      choose(writer, 1, WRITERS);
      if
      :: late_puts & BIT(writer) -> id = newest + 1; land_put(id, writer)
      :: else
      fi;
      id = 0; writer = 0
    }
  od
}

init {
  atomic {
    choose(follows_reader, FOLLOW_ALL, 1);
    run Writer(1); run Writer(2); run Writer(3);
    run Expirer();
#if EXPIRERS > 1
    run Expirer();
#endif
    run Network();
    if
    :: follows_reader -> run Reader()
    :: else
    fi
  }
  /* At every moment, the files from the boundary on are exactly the history. */
end:
  do
  :: d_step {
      for (each : 1 .. IDS) { note(forked, each >= boundary && file[each] != history[each]) }
    }
  od
}
