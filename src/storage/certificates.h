// Which certificate authorities HTTPS clients trust.
#pragma once

#include <string>

namespace tarn {

/// A PEM file: `$SSL_CERT_FILE`, else libcurl's own if it exists, else this host's. A packaged
/// libcurl was built elsewhere, so its own does not. Empty if there is none. Thread-safe.
std::string TrustedCertificatesFile();

}  // namespace tarn
