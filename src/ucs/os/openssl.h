// The functions of OpenSSL 3 that tls.cc calls.
#pragma once

#include "ucs/base/error.h"
#include "ucs/base/text.h"

#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

namespace weft {

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define WEFT_IMPORT(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))
// NOLINTEND(bugprone-macro-parentheses)

/// Names are looked up in that library alone, since the process may have another TLS library with
/// the same ones. It stays loaded.
class OpenSsl {
    static constexpr const char* file = "libssl.so.3";

    static void* checked(void* found)
    {
        if (found == nullptr) {
            throw Error(UCS_ERR_UNSUPPORTED, format("cannot encrypt: %s", dlerror()),
                        "install OpenSSL 3");
        }
        return found;
    }

    void* find(const char* name) const { return checked(dlsym(handle_, name)); }

    void* handle_ = checked(dlopen(file, RTLD_NOW | RTLD_LOCAL));

public:
    WEFT_IMPORT(BIO_clear_flags);
    WEFT_IMPORT(BIO_get_data);
    WEFT_IMPORT(BIO_meth_new);
    WEFT_IMPORT(BIO_meth_set_ctrl);
    WEFT_IMPORT(BIO_meth_set_read);
    WEFT_IMPORT(BIO_meth_set_write);
    WEFT_IMPORT(BIO_new);
    WEFT_IMPORT(BIO_set_data);
    WEFT_IMPORT(BIO_set_flags);
    WEFT_IMPORT(ERR_clear_error);
    WEFT_IMPORT(ERR_get_error);
    WEFT_IMPORT(ERR_reason_error_string);
    WEFT_IMPORT(OPENSSL_init_ssl);
    WEFT_IMPORT(OpenSSL_version);
    WEFT_IMPORT(SSL_CTX_ctrl);
    WEFT_IMPORT(SSL_CTX_new);
    WEFT_IMPORT(SSL_CTX_set_ciphersuites);
    WEFT_IMPORT(SSL_CTX_clear_options);
    WEFT_IMPORT(SSL_CTX_set_num_tickets);
    WEFT_IMPORT(SSL_CTX_set_psk_client_callback);
    WEFT_IMPORT(SSL_CTX_set_psk_server_callback);
    WEFT_IMPORT(SSL_ctrl);
    WEFT_IMPORT(SSL_do_handshake);
    WEFT_IMPORT(SSL_free);
    WEFT_IMPORT(SSL_get_rbio);
    WEFT_IMPORT(SSL_key_update);
    WEFT_IMPORT(SSL_new);
    WEFT_IMPORT(SSL_pending);
    WEFT_IMPORT(SSL_read_ex);
    WEFT_IMPORT(SSL_session_reused);
    WEFT_IMPORT(SSL_set_accept_state);
    WEFT_IMPORT(SSL_set_bio);
    WEFT_IMPORT(SSL_set_connect_state);
    WEFT_IMPORT(SSL_set_verify);
    WEFT_IMPORT(SSL_write_ex);
    WEFT_IMPORT(TLS_method);
};

#undef WEFT_IMPORT

} // namespace weft
