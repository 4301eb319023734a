/* SPDX-License-Identifier: BSD-3-Clause */
/* Showing a process, once or again and again. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "process.h"

/* Lines that wrap would scroll the top away, so wrapping is off while they are printed. */
#define NEW_SCREEN "\033[H\033[2J\033[?7l"
#define END_SCREEN "\033[?7h"

static int
show_text(const struct process *process, const struct process *before, bool is_watching)
{
	struct view view = { .before = before->pid ? before : NULL };
	struct winsize screen;

	if (!is_watching || ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) < 0) {
		if (view.before)
			putchar('\n');
		return report_text(process, &view);
	}
	view.lines = screen.ws_row;
	fputs(NEW_SCREEN, stdout);

	const int result = report_text(process, &view);

	fputs(END_SCREEN, stdout);
	return result;
}

static int
show(struct process *process, const struct process *before, enum format format, bool is_watching)
{
	if (format == FORMAT_JSON)
		return report_json(process);
	if (format == FORMAT_TEXT)
		return show_text(process, before, is_watching) ?: app_flush();
	report_prometheus(&(struct processes){ 1, process });
	return 0;
}

int
show_process(pid_t pid, enum format format, double seconds)
{
	static char screenful[64 << 10];
	const struct timespec pause = plv_timespec((uint64_t)(seconds * PLV_SECOND));
	struct process process, before = { 0 };
	int result = process_read(pid, &process) ?: -1;

	/* One write for each screen, so that Ctrl-C leaves the terminal as it was. */
	setvbuf(stdout, screenful, _IOFBF, sizeof(screenful));
	while (result > 0) {
		result = show(&process, &before, format, seconds > 0);
		process_free(&before);
		before = process;
		if (result == 0 && seconds > 0) {
			nanosleep(&pause, NULL);
			result = process_read(pid, &process);
		}
	}
	process_free(&before);
	return result;
}
