/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * From the table of commands to the tokens of DPDK's cmdline library. In a pattern,
 * a word in capitals is a value. A last one that is required takes the rest of the line.
 */
#include <ctype.h>

#include <cmdline_parse_string.h>

#include "base/util.h"
#include "shell.h"

#define MAX_LINE 500
#define MAX_COMMANDS 32
#define MAX_WORDS RTE_DIM(((struct words *)NULL)->word)

/* One form of a command: with its optional word, or without. */
struct form {
	const struct command *command;
	struct shell *shell;
	unsigned int count;
	cmdline_parse_token_string_t tokens[MAX_WORDS];
	char text[256]; /* the pattern, cut into words */
};

static struct cmdline_token_ops keyword_ops;
static int outcome; /* of the last command: the library has no way to return it */

static int
parse_keyword(cmdline_parse_token_hdr_t *token, const char *text, void *result, unsigned int size)
{
	char lower[STR_TOKEN_SIZE] = "";

	for (size_t i = 0; i < sizeof(lower) - 1 && text[i]; i++)
		lower[i] = (char)tolower((unsigned char)text[i]);
	return cmdline_parse_string(token, lower, result, size);
}

static void
dispatch(void *parsed, struct cmdline *parser, void *data)
{
	const struct form *form = data;
	struct words words = { 0 };

	/* The library's buffer still holds the words of other commands that it tried. */
	for (unsigned int i = 0; i < form->count; i++) {
		size_t offset = form->tokens[i].hdr.offset;

		memccpy((char *)&words + offset, (char *)parsed + offset, '\0',
			sizeof(words) - offset);
	}
	for (size_t n = strlen(words.rest); n > 0 && isspace((unsigned char)words.rest[n - 1]);)
		words.rest[--n] = '\0';
	if (form->command->when == ALWAYS || !workers_launched(form->shell))
		outcome = form->command->run(form->shell, &words);
	else if (form->shell->role == ROLE_SERVER)
		outcome = app_fail("this end is listening, and its client sets and starts the "
				   "traffic; 'stop' ends that");
	else
		outcome = app_fail("traffic is running; 'stop' it first");
	if (outcome < 0 && parser == form->shell->prompt)
		printf("Error: %s\n", app_error());
	fflush(stdout);
	if (form->shell->quit)
		cmdline_quit(parser);
}

static cmdline_parse_inst_t *
build_form(struct form *form, struct shell *shell, const struct command *command, bool with_option)
{
	cmdline_parse_inst_t *inst = calloc(1, sizeof(*inst) + (MAX_WORDS + 1) * sizeof(void *));

	if (!inst)
		return NULL;
	*form = (struct form){ .command = command, .shell = shell };
	snprintf(form->text, sizeof(form->text), "%s", command->pattern);
	for (char *rest = form->text, *word; (word = strsep(&rest, " ")); form->count++) {
		cmdline_parse_token_string_t *token = &form->tokens[form->count];
		bool optional = *word == '[';

		if (optional && !with_option)
			break;
		word += optional;
		word[strcspn(word, "]")] = '\0';
		token->hdr.offset = form->count * STR_TOKEN_SIZE;
		token->hdr.ops = isupper(*word) ? &cmdline_token_string_ops : &keyword_ops;
		token->string_data.str = isupper(*word) ? NULL : word;
		if (isupper(*word) && !optional && !rest) {
			token->hdr.offset = offsetof(struct words, rest);
			token->string_data.str = TOKEN_STRING_MULTI;
		}
		inst->tokens[form->count] = &token->hdr;
	}
	inst->f = dispatch;
	inst->data = form;
	inst->help_str = command->help;
	return inst;
}

cmdline_parse_ctx_t *
grammar_build(struct shell *shell, const struct command *table)
{
	static struct form forms[2 * MAX_COMMANDS];
	static cmdline_parse_ctx_t context[RTE_DIM(forms) + 1];

	keyword_ops = cmdline_token_string_ops;
	keyword_ops.parse = parse_keyword;
	for (size_t i = 0, count = 0; table[i / 2].pattern; i++) {
		assert(i < RTE_DIM(forms));
		if (i % 2 && !strchr(table[i / 2].pattern, '['))
			continue;
		context[count] = build_form(&forms[i], shell, &table[i / 2], i % 2);
		if (!context[count++])
			return NULL;
	}
	return context;
}

int
grammar_run(struct cmdline *parser, const char *line)
{
	char text[MAX_LINE + 2];
	int length = (int)strcspn(line, "#");

	/* The library takes a line without a newline for one that is still being typed. */
	if (snprintf(text, sizeof(text), "%.*s\n", length, line) >= (int)sizeof(text))
		return app_fail("the line is longer than %d characters", MAX_LINE);
	outcome = 0;

	int result = cmdline_parse(parser, text);

	if (result >= 0)
		return outcome;
	return app_fail("%s '%.*s'; 'help' lists the commands",
			result == CMDLINE_PARSE_NOMATCH ? "unknown command" : "bad arguments in",
			length, line);
}
