# Runs a file of R as Rscript would, but says on which line an error arose, and saves its plots.
local({
  folder <- Sys.getenv("CUBBY_ARTIFACTS")
  devices <- 0
  plot_path <- function(page) {
    dir.create(folder, recursive = TRUE, showWarnings = FALSE)
    devices <<- devices + 1
    sprintf("%s/plot-%03d-%s.png", folder, devices, page)
  }
  options(warn = 1, device = function(...) {
    grDevices::png(plot_path("%03d"), width = 800, height = 600, res = 100)
  })

  png_times <- function() {
    files <- list.files(workspace, "[.]png$", full.names = TRUE)
    structure(as.numeric(file.mtime(files)), names = files)
  }
  workspace <- getwd()
  before <- png_times()
  finish <- function(...) {
    grDevices::graphics.off()
    # Code that drew only with png() or ggsave() still gets its plots shown.
    if (length(list.files(folder)) > 0) return()
    after <- png_times()
    fresh <- after[is.na(before[names(after)]) | after != before[names(after)]]
    for (file in utils::head(names(sort(fresh)), 50)) file.copy(file, plot_path("001"))
  }
  reg.finalizer(globalenv(), finish, onexit = TRUE)

  give_up <- function(where, error) {
    call <- conditionCall(error)
    ours <- is.null(call) || deparse(call[[1]])[1] %in% c("eval", "parse")
    inside <- if (ours) "" else paste(", in", deparse(call)[1])
    message("Error", where, inside, ": ", conditionMessage(error))
    quit(save = "no", status = 1)
  }
  lines <- readLines(Sys.getenv("CUBBY_SOURCE"), warn = FALSE, encoding = "UTF-8")
  Sys.unsetenv("CUBBY_SOURCE")
  program <- tryCatch(
    parse(text = lines, keep.source = TRUE, srcfile = srcfilecopy("main.R", lines)),
    error = function(error) give_up("", error))
  for (i in seq_along(program)) {
    tryCatch({
      result <- withVisible(eval(program[[i]], globalenv()))
      if (result$visible) print(result$value)
    }, error = function(error) give_up(paste(" at line", attr(program, "srcref")[[i]][1]), error))
  }
})
