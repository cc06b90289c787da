#include "front/profiles/llm/template.h"

#include "backend/backend.h"
#include "front/profiles/variables.h"
#include "storage/image/catalog.h"
#include "storage/image/image.h"
#include "storage/image/reference.h"

/* The call's own sandbox is deleted in the background, and uses the image until then. */
#define PATIENCE_MS (20 * SECOND_MS)
#define RETRY_MS 250

/* Finds the image, or removes it. ENOENT if it is not there. */
static int act(const struct store *store, const struct settings *settings, const char *image,
               bool remove)
{
    struct error err;
    scoped_reference reference = { 0 };
    scoped_free char *id = NULL;
    const struct backend *backend = backend_find(settings->backend, &err);
    if (backend && backend->find_image)
        return backend->find_image(settings, image, remove, &err);
    if (backend_pulls_images(settings) || text_equal(image, IMAGE_HOST) ||
        reference_parse(&reference, image, &err) < 0)
        return 0;
    return remove ? catalog_remove(store, reference.name, &err)
                  : catalog_find(store, reference.name, &id, &err);
}

bool template_is_missing(const struct store *store, const struct settings *settings,
                         const char *image)
{
    return act(store, settings, image, false) == -ENOENT;
}

void template_remove(const struct store *store, const struct settings *settings, const char *image)
{
    for (uint64_t end_ms = clock_now_ms() + PATIENCE_MS; clock_now_ms() < end_ms;
         clock_sleep_ms(RETRY_MS)) {
        int result = act(store, settings, image, true);
        if (result == 0 || result == -ENOENT)
            return;
    }
}
