#include "sandbox/desktop/password.h"

#include <dlfcn.h>
#include <errno.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#ifdef OPENSSL_SHLIB_VERSION
#define LIBRARY "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)
#else
#define LIBRARY "libcrypto.so." SHLIB_VERSION_NUMBER
#endif
#define KEY_SIZE 8

#define FUNCTIONS(X)                                                                               \
    X(EVP_CIPHER_CTX_new)                                                                          \
    X(EVP_CIPHER_CTX_free) X(EVP_des_ede3_ecb) X(EVP_EncryptInit_ex) X(EVP_EncryptUpdate)

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    FUNCTIONS(DECLARE)
    bool loaded;
} crypto;

static void load(void)
{
    void *handle = dlopen(LIBRARY, RTLD_NOW);
#define FIND(name) &&(crypto.name = (__typeof__(crypto.name))dlsym(handle, #name))
    crypto.loaded = handle FUNCTIONS(FIND);
}

static uint8_t reverse_bits(uint8_t byte)
{
    uint8_t reversed = 0;
    for (int bit = 0; bit < 8; bit++)
        reversed = (uint8_t)(reversed << 1 | (byte >> bit & 1));
    return reversed;
}

int password_respond(const char *password, const uint8_t *challenge, uint8_t *response,
                     struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!crypto.loaded)
        return fail(err, ENOTSUP, "the display's password needs " LIBRARY "; install OpenSSL");
    /* Triple DES with one key three times is DES, which OpenSSL 3 keeps in an optional module. */
    uint8_t keys[3][KEY_SIZE] = { 0 };
    for (size_t i = 0; i < strnlen(password, KEY_SIZE); i++)
        keys[0][i] = keys[1][i] = keys[2][i] = reverse_bits((uint8_t)password[i]);
    int size = 0;
    EVP_CIPHER_CTX *cipher = crypto.EVP_CIPHER_CTX_new();
    if (cipher &&
        crypto.EVP_EncryptInit_ex(cipher, crypto.EVP_des_ede3_ecb(), NULL, (uint8_t *)keys, NULL))
        crypto.EVP_EncryptUpdate(cipher, response, &size, challenge, PASSWORD_CHALLENGE);
    crypto.EVP_CIPHER_CTX_free(cipher);
    explicit_bzero(keys, sizeof keys);
    if (size != PASSWORD_CHALLENGE)
        return fail(err, ENOTSUP, "the display's password needs DES, which this OpenSSL refuses");
    return 0;
}
