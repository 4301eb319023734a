/* SPDX-License-Identifier: BSD-3-Clause */
/* The shell's life: EAL, the command file, then the terminal or standard input. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <termios.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_lcore.h>

#include "../core/cycles.h"
#include "base/util.h"
#include "shell.h"

#define PROMPT "plv-bench> "
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* comes with text pasted from a web page */
#define REDRAW "\f"		  /* Ctrl-L */

static struct shell the_shell = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void
on_signal(int number __rte_unused)
{
	the_shell.signalled = true;
	/* Traffic gets to end its round. Any other wait ends now. */
	if (!the_shell.running)
		interrupted = 1;
}

/* The prompt may run on any CPU, as it sleeps. The workers get the first two. */
static void
choose_lcores(FILE *out)
{
	cpu_set_t allowed;
	int workers = 0;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	fputs("--lcores=", out);
	for (int cpu = 0; cpu < CPU_SETSIZE && workers < 2; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			fprintf(out, "%d@%d,", ++workers, cpu);
	for (int cpu = 0, count = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			fprintf(out, "%s%d", count++ ? "," : "0@(", cpu);
	fputc(')', out);
}

static int
start_eal(struct shell *shell, int split, char **argv)
{
	static char lcores[8 * CPU_SETSIZE];
	/* No root, no hugepages, and an allow list that matches no PCI device. */
	char *plain[] = { argv[0],
			  "--no-huge",
			  "-m128",
			  "--no-shconf",
			  lcores,
			  "--allow=ffff:ff:1f.7",
			  "--log-level=error",
			  NULL };
	FILE *out = fmemopen(lcores, sizeof(lcores), "w");
	unsigned int lcore;

	if (!out)
		return app_fail("out of memory");
	choose_lcores(out);
	fclose(out);
	if (split > 1 ? app_eal_start(split, argv) : app_eal_start(RTE_DIM(plain) - 1, plain))
		return -1;
	RTE_LCORE_FOREACH_WORKER(lcore)
	if (shell->lcore_count < RTE_DIM(shell->lcores))
		shell->lcores[shell->lcore_count++] = lcore;
	if (!shell->lcore_count)
		return app_fail("traffic needs a worker lcore: give EAL two or more, as in -l 0-1");
	return 0;
}

/* Returns false if the shell must end first. */
static bool
await_input(struct shell *shell, int fd)
{
	struct pollfd input = { .fd = fd, .events = POLLIN };

	do {
		if (shell->quit || shell->signalled)
			return false;
		if (workers_report(shell, shell->prompt ? "\n" : "") && shell->prompt)
			cmdline_in(shell->prompt, REDRAW, 1);
	} while (poll(&input, 1, IDLE_MS) <= 0);
	return true;
}

static int
run_line(struct cmdline *parser, char *line, size_t length)
{
	if (strlen(line) != length)
		return app_fail("this is not UTF-8 or ASCII text");
	if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		line += strlen(BYTE_ORDER_MARK);
	for (char *space = line; (space = strstr(space, NO_BREAK_SPACE));)
		memset(space, ' ', strlen(NO_BREAK_SPACE));
	for (char *command; (command = strsep(&line, "\r\n")) && !the_shell.quit;)
		if (grammar_run(parser, command) < 0)
			return -1;
	return 0;
}

/* A bad line ends the shell: the lines after it would measure something else than was meant. */
static int
run_script(struct shell *shell, cmdline_parse_ctx_t *grammar, FILE *file, const char *name)
{
	struct cmdline *parser = cmdline_new(grammar, "", -1, -1);
	int result = parser ? 0 : app_fail("out of memory");
	char *line = NULL;
	size_t room = 0;

	/* poll() cannot see what a buffer holds. */
	setbuf(file, NULL);
	for (unsigned int number = 1; result == 0 && await_input(shell, fileno(file)); number++) {
		ssize_t length = getline(&line, &room, file);

		if (length < 0) {
			if (ferror(file) && !shell->signalled)
				result = app_fail("cannot read '%s': %m", name);
			break;
		}
		if (run_line(parser, line, (size_t)length) < 0)
			result = app_fail("%s, line %u: %s", name, number, app_error());
	}
	free(line);
	cmdline_free(parser);
	return result;
}

static int
run_terminal(struct shell *shell, cmdline_parse_ctx_t *grammar)
{
	struct termios before, modes;
	char key;

	/*
	 * The modes come before the prompt, or the terminal too would echo a quick answer to it.
	 * Ctrl-C must not discard the totals. The other signal keys would leave the terminal raw.
	 */
	if (tcgetattr(STDIN_FILENO, &before) < 0)
		return app_fail("cannot set up the terminal: %m");
	modes = before;
	modes.c_lflag = (modes.c_lflag & ~(tcflag_t)(ICANON | ECHO)) | ISIG | NOFLSH;
	modes.c_cc[VSUSP] = modes.c_cc[VQUIT] = _POSIX_VDISABLE;
	fflush(stdout);
	tcsetattr(STDIN_FILENO, TCSANOW, &modes);
	shell->prompt = cmdline_new(grammar, PROMPT, STDIN_FILENO, STDOUT_FILENO);
	if (!shell->prompt) {
		tcsetattr(STDIN_FILENO, TCSANOW, &before);
		return app_fail("out of memory");
	}
	while (await_input(shell, STDIN_FILENO) && read(STDIN_FILENO, &key, 1) == 1 &&
	       cmdline_in(shell->prompt, &key, 1) >= 0)
		continue;
	/* What was typed ahead of Ctrl-C is not meant for the next program. */
	if (shell->signalled)
		tcflush(STDIN_FILENO, TCIFLUSH);
	tcsetattr(STDIN_FILENO, TCSANOW, &before);
	cmdline_free(shell->prompt);
	shell->prompt = NULL;
	putchar('\n');
	return 0;
}

static int
run_commands(struct shell *shell, FILE *script)
{
	cmdline_parse_ctx_t *grammar = grammar_build(shell, commands);
	int result = grammar ? 0 : app_fail("out of memory");

	if (result == 0 && script)
		result = run_script(shell, grammar, script, shell->settings.cmdline_file);
	if (result == 0 && !shell->quit && !shell->signalled)
		result = isatty(STDIN_FILENO) ? run_terminal(shell, grammar)
					      : run_script(shell, grammar, stdin, "standard input");
	return result;
}

static int
run_device(struct shell *shell, FILE *script)
{
	int status = APP_OK;

	if (end_open_device(&shell->settings, "", &shell->device) < 0)
		return app_complain(APP_FAILED);
	if (run_commands(shell, script) < 0) {
		fflush(stdout);
		status = app_complain(shell->failed ? APP_FAILED : APP_USAGE);
	}
	if (workers_stop(shell) < 0)
		app_complain(APP_FAILED);
	workers_disconnect(shell);
	if (workers_close_ends(shell) < 0 ||
	    app_call(plv_device_close(shell->device), "close the device") < 0 || app_flush() < 0)
		return app_complain(APP_FAILED);
	return shell->failed ? APP_FAILED : status;
}

int
shell_main(const struct options *options, int eal_split, char **argv)
{
	/* A second signal ends the process at once. */
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND };
	struct shell *shell = &the_shell;
	FILE *script = NULL;

	shell->settings = *options;
	if (settings_resolve(options, &shell->run) < 0)
		return app_complain(APP_USAGE);
	if (options->cmdline_file && !(script = fopen(options->cmdline_file, "re")))
		return app_refuse(APP_USAGE, "cannot read '%s': %m", options->cmdline_file);
	for (size_t i = 0; i < RTE_DIM(shell->workers); i++)
		for (size_t j = 0; j < RTE_DIM(shell->workers[i].session.sides); j++)
			shell->workers[i].session.sides[j].control.fd = -1;
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	cycles_calibrate();

	int status = start_eal(shell, eal_split, argv) < 0 ? app_complain(APP_FAILED)
							   : run_device(shell, script);

	if (script)
		fclose(script);
	return status;
}
