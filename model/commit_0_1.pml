/* The protocol of release 0.1, which had no boundary. It is kept to show that the search finds its
 * faults: expiry frees the names of snapshots, and one stray file then vouches for the next.
 *
 * Nothing here is freer than the code was, and storage is perfect. Pauses are enough. A
 * reader's search is the one that each writer begins with. */

#include "store.pml"

byte hint = 1;

/* Whose snapshot a writer built on for an id, as the end of `commitUser` told. */
#define PARENT(id, writer) parents[(id) * (WRITERS + 1) + (writer)]
byte parents[(IDS + 2) * (WRITERS + 1)];

inline list_highest(highest) {
  atomic {
    highest = 0;
    for (each : 1 .. IDS) { highest = (file[each] != NOBODY -> each : highest) }
  }
}

inline find_latest(latest, content) {
  latest = hint;
  do
  :: atomic { file[latest + 1] != NOBODY -> latest++ }
  :: file[latest + 1] == NOBODY ->
    if
    :: atomic { file[latest] != NOBODY -> content = file[latest]; break }
    :: file[latest] == NOBODY ->
      list_highest(latest);
      if
      :: latest == 0 -> break
      :: else
      fi
    fi
  od
}

inline check_follows_retained_history() {
  if
  :: atomic { id > 1 -> follows = (file[id - 1] != NOBODY) }
  :: id == 1 ->
    find_latest(other_id, other);
    atomic { follows = (other_id <= 1); other_id = 0; other = NOBODY }
  fi
}

inline check_overtaken() {
  list_highest(other_id);
  if
  :: other_id == 0 || other_id == id
  :: else ->
    if
    :: atomic { file[id + 1] != NOBODY -> overtaken = (PARENT(id + 1, file[id + 1]) != me) }
    :: file[id + 1] == NOBODY -> overtaken = (file[id] != NOBODY)
    fi
  fi
}

active [WRITERS] proctype Writer() {
  byte me = _pid + 1;
  byte id, tried, parent, other_id, other;
  bool follows, overtaken;
again:
  atomic { id = 0; parent = NOBODY; other_id = 0; follows = false; overtaken = false }
  find_latest(id, parent);
end:
  atomic { id < IDS && id >= tried -> note(forked, parent != history[id]); id++ }
  check_follows_retained_history();
  atomic {
    if
    :: follows && file[id] == NOBODY -> tried = id; PARENT(id, me) = parent; put_if_absent(id, me)
    :: else -> goto again
    fi
  }
  check_follows_retained_history();
  if
  :: follows -> hint = id
  :: else -> check_overtaken()
  fi;
  atomic {
    if
    :: overtaken -> file[id] = NOBODY; note(repeated_write, history[id] == me)
    :: else -> note(lost_write, history[id] != me)
    fi;
    goto again
  }
}

/* Deletes the oldest snapshot, if a newer one is there. */
active proctype Expirer() {
  byte oldest = 1;
end:
  do
  :: atomic { oldest < newest -> file[oldest] = NOBODY; oldest++ }
  od
}
