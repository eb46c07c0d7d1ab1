#include "storage/certificates.h"

#include <curl/curl.h>
#include <unistd.h>

#include <cstdlib>

namespace tarn {

std::string TrustedCertificatesFile() {
  const char* chosen = std::getenv("SSL_CERT_FILE");
  if (chosen != nullptr && *chosen != 0) return chosen;
  static const char* const kOfCurl = curl_version_info(CURLVERSION_NOW)->cainfo;
  for (const char* file : {
           kOfCurl,
           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Red Hat, Fedora, Amazon Linux
           "/etc/ssl/ca-bundle.pem",                             // SUSE
           "/etc/ssl/cert.pem",
       }) {
    if (file != nullptr && access(file, R_OK) == 0) return file;
  }
  return "";
}

}  // namespace tarn
