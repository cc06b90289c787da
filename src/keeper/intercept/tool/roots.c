#include "keeper/intercept/tool/roots.h"

#include <openssl/err.h>

#include "base/file.h"

#define FILE_MAX (16 * MIB)

static void add_file(int dir_fd, const char *path, struct buffer *pem)
{
    if (file_read(dir_fd, path, FILE_MAX, pem) == 0)
        buffer_append_text(pem, "\n");
}

void roots_read(struct buffer *pem)
{
    const char *file = getenv("SSL_CERT_FILE"), *given = getenv("SSL_CERT_DIR");
    scoped_strings folders = { 0 };
    add_file(AT_FDCWD, file && *file ? file : X509_get_default_cert_file(), pem);
    /* The usual folder has the same ones as the usual file. */
    if (given || file || !pem->length)
        strings_split(&folders, given ? given : X509_get_default_cert_dir(), ":");
    for (size_t i = 0; i < folders.count; i++) {
        scoped_fd fd = open(folders.items[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        scoped_strings names = { 0 };
        folder_list(fd, &names);
        for (size_t k = 0; k < names.count; k++)
            if (strspn(names.items[k], "0123456789abcdef") == 8 && names.items[k][8] == '.')
                add_file(fd, names.items[k], pem);
    }
}

void roots_load(struct buffer *pem, SSL_CTX *context)
{
    BIO *input = pem->length ? BIO_new_mem_buf(pem->data, (int)pem->length) : NULL;
    while (input && !BIO_eof(input)) {
        X509 *root = PEM_read_bio_X509_AUX(input, NULL, NULL, NULL);
        if (root)
            X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root);
        X509_free(root);
    }
    BIO_free(input);
    ERR_clear_error();
    pem->length = 0;
}
