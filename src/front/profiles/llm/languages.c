#include "front/profiles/llm/llm.h"

#include <strings.h>

#include "front/profiles/images.h"
#include "front/profiles/variables.h"

#define IMAGE(tag) "ghcr.io/vndee/sandbox-" tag "-bullseye"

/* clang-format off */
const struct llm_language llm_languages[] = {
    { "python", "pip", IMAGE("python-311"),
      "from importlib.util import find_spec\n"
      "modules = {'pillow': 'PIL', 'scikit-learn': 'sklearn', 'scikit-image': 'skimage'}\n"
      "for name in 'numpy pandas matplotlib pillow seaborn scikit-learn scipy scikit-image plotly'.split():\n"
      "    if find_spec(modules.get(name, name)): print(name)\n",
      { "Data analysis and plots", "General scripting" }, true,
      { "Average", "Prints the mean of a list.",
        "import statistics\nprint(statistics.mean([1, 2, 6]))\n" } },
    { "java", "Maven", IMAGE("java-11"), NULL, { "Algorithms", "Trying out JVM libraries" }, false,
      { "Sum", "Adds up a range.",
        "public class Main {\n    public static void main(String[] args) {\n"
        "        System.out.println(java.util.stream.IntStream.range(0, 3).sum());\n    }\n}\n" } },
    { "javascript", "npm", IMAGE("node-22"), NULL, { "Reshaping JSON", "Trying out npm packages" }, false,
      { "Sum", "Adds up a list.", "console.log([1, 2].reduce((a, b) => a + b));\n" } },
    { "cpp", "System packages", IMAGE("cpp-11"),
      "#include <iostream>\nint main() { std::cout << \"STL\\n\"; }\n",
      { "Algorithms", "Heavy computation" }, false,
      { "Greatest common divisor", "Uses the standard library.",
        "#include <iostream>\n#include <numeric>\nint main() { std::cout << std::gcd(6, 9) << '\\n'; }\n" } },
    { "go", "go mod", IMAGE("go-123"), NULL, { "Concurrent programs", "Trying out Go modules" }, false,
      { "Channel", "Receives a value from a goroutine.",
        "package main\n\nimport \"fmt\"\n\nfunc main() {\n\tc := make(chan int)\n"
        "\tgo func() { c <- 3 }()\n\tfmt.Println(<-c)\n}\n" } },
    { "ruby", "gem", IMAGE("ruby-302"), NULL, { "Text processing", "General scripting" }, false,
      { "Words", "Counts words.", "puts 'one two three'.split.size\n" } },
    { "r", "CRAN", IMAGE("r-451"), "writeLines(sort(unique(.packages(all.available = TRUE))))\n",
      { "Statistics", "Plots" }, true,
      { "Median", "Prints the median of a vector.", "cat(median(c(1, 3, 9)), '\\n', sep = '')\n" } },
    { 0 },
};
/* clang-format on */

const struct llm_language *llm_find_language(const char *name, struct error *err)
{
    for (const struct llm_language *language = llm_languages; language->name; language++)
        if (strcasecmp(language->name, name) == 0)
            return language;
    error_set(err, EINVAL, "Unsupported language '%.40s'; use one of", name);
    for (const struct llm_language *language = llm_languages; language->name; language++)
        error_append(err, "%s %s", language == llm_languages ? "" : ",", language->name);
    return NULL;
}

json_t *llm_describe_language(const struct llm_language *language)
{
    return json_pack("{s:s, s:s, s:[], s:[s, s], s:b, s:[{s:s, s:s, s:s}]}", "version",
                     "that of the sandbox's image", "package_manager", language->package_manager,
                     "preinstalled_libraries", "use_cases", language->use_cases[0],
                     language->use_cases[1], "visualization_support", language->plots, "examples",
                     "title", language->example.title, "description", language->example.description,
                     "code", language->example.code);
}

const char *llm_image(const struct call *call, const struct llm_language *language)
{
    if (backend_pulls_images(call->settings) && !settings_source(call->settings, "image"))
        return language->image;
    return images_first_present(call, (const char *const[]){ "languages", NULL });
}
