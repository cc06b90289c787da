/* cubby-image: pulls or imports one image for the cubby that started it (storage/image/fetch.h).
 *
 * This process has the operator's rights. It speaks to registries and reads their JSON. Layers are
 * decompressed and unpacked only in confined helpers, one for each. */
#include <curl/curl.h>
#include <stdio.h>

#include "storage/image/tool/import.h"
#include "storage/image/tool/news.h"
#include "storage/image/tool/pull.h"

static int add_image(bool pull, const char *state_dir, const char *name, struct error *err)
{
    scoped_store store = STORE_CLOSED;
    scoped_reference reference = { 0 };
    scoped_manifest manifest = { 0 };
    scoped_fd hold = -1;
    /* Above the standard streams, which a helper does not keep. */
    scoped_fd source = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (reference_parse(&reference, name, err) < 0 || store_open(&store, state_dir, err) < 0 ||
        idmap_choose_wide(&manifest.chain.ids, err) < 0 || (hold = catalog_hold(&store, err)) < 0)
        return error_result(err);
    if ((pull ? pull_image(&store, &reference, &manifest, err)
              : import_image(&store, source, &manifest, err)) < 0)
        return error_result(err);
    return catalog_add(&store, reference.name, &manifest, err);
}

int main(int argc, char **argv)
{
    if (argc != 4 || (!text_equal(argv[1], "pull") && !text_equal(argv[1], "import"))) {
        fputs("cubby-image is run by cubby; see `cubby help image pull`\n", stderr);
        return 2;
    }
    struct error err;
    curl_global_init(CURL_GLOBAL_DEFAULT);
    int result = add_image(text_equal(argv[1], "pull"), argv[2], argv[3], &err);
    curl_global_cleanup();
    news_finish(result < 0 ? &err : NULL);
    return result < 0;
}
