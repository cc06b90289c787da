#include "backend/remote_image.h"

#include "storage/image/reference.h"
#include "storage/image/skeleton.h"

static int check_image(const struct box_order *order, const char *name, struct error *err)
{
    const struct settings *settings = order->settings;
    scoped_reference wanted = { 0 };
    if (text_equal(name, IMAGE_HOST))
        return fail(err, ENOTSUP,
                    "the %s backend cannot use the image host; name a container image",
                    settings->backend);
    if (reference_parse(&wanted, name, err) < 0)
        return error_result(err);
    if (!backend_may_pull(order, &wanted))
        return fail(err, EPERM,
                    "a tool call may not use the image '%.200s'. The operator can pass "
                    "--allow-image; the default is %.200s",
                    name, backend_default_image(settings));
    return 0;
}

int remote_image_choose(const struct box_order *order, struct record *record, struct error *err)
{
    scoped_strings usual = { 0 };
    const char *name = !order->tool_chose && text_equal(order->image, IMAGE_HOST)
                           ? backend_default_image(order->settings)
                           : order->image;
    if (check_image(order, name, err) < 0)
        return error_result(err);
    record->image = xstrdup(name);
    skeleton_environment(&usual);
    for (size_t i = 0; i < usual.count; i++)
        if (!text_starts(usual.items[i], "PATH="))
            strings_assign(&record->env, usual.items[i]);
    return 0;
}

int remote_image_list(const struct settings *settings, struct strings *names, struct error *err)
{
    (void)err;
    strings_add(names, backend_default_image(settings));
    for (size_t i = 0; i < settings->allow_images.count; i++) {
        const char *pattern = settings->allow_images.items[i];
        if (!strpbrk(pattern, "*?[") && !strings_contain(names, pattern))
            strings_add(names, pattern);
    }
    return 0;
}
