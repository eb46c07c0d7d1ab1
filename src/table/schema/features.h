// The Paimon features that Tarn refuses rather than guess at.
#pragma once

#include "table/schema/layout.h"

namespace tarn {

/// kUnsupported if reading the table could give other rows than Paimon does.
Status CheckReadable(const Layout& layout);

/// kUnsupported if a commit could leave the table unfit for other engines.
Status CheckWritable(const Layout& layout);

}  // namespace tarn
