// Written by `memora agent connect opencode`, which overwrites any change.
const settings = {};

import { spawn } from "node:child_process";

// Send one event to memora's hook. Whatever goes wrong, the agent goes on.
function send(name, fields) {
  const hook = settings.hooks[name]?.[0];
  if (!hook || (hook.matcher && !new RegExp(hook.matcher).test(fields.tool_name))) return {};
  return new Promise((resolve) => {
    const [program, ...words] = hook.command;
    const options = { stdio: ["pipe", "pipe", "ignore"], timeout: hook.timeout * 1000, windowsHide: true };
    const child = spawn(program, words, options);
    let output = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
    child.on("error", () => resolve("")).on("close", () => resolve(output));
    child.stdin.on("error", () => {}).end(JSON.stringify({ hook_event_name: name, ...fields }));
  })
    .then(JSON.parse)
    .then(({ hookSpecificOutput, systemMessage }) => ({ ...hookSpecificOutput, systemMessage }))
    .catch(() => ({}));
}

export const Memora = async ({ client, directory }) => {
  const started = new Set();
  const created = new Set();
  const replies = new Map();
  const tell = (name, session, fields) => send(name, { session_id: session, cwd: directory, ...fields });

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
      const answers = [];
      if (!started.has(sessionID)) {
        started.add(sessionID);
        const source = created.delete(sessionID) ? "startup" : "resume";
        answers.push(await tell("SessionStart", sessionID, { source }));
      }
      const prompt = typed.map((part) => part.text).join("\n");
      answers.push(await tell("UserPromptSubmit", sessionID, { prompt }));
      const news = answers.find((answer) => answer.systemMessage)?.systemMessage;
      if (news) client.tui.showToast({ body: { message: news, variant: "info" } }).catch(() => {});
      const text = answers.flatMap((answer) => answer.additionalContext ?? []).join("\n");
      // Parts are ordered by id. A synthetic one reaches the model and not the screen.
      const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}m`;
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
    },
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      const answer = await tell("PreToolUse", sessionID, { tool_name: tool, tool_input: args });
      if (answer.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
    },
    "tool.execute.after": async ({ tool, sessionID, args }, result) => {
      if (typeof result?.output !== "string") return;
      const exit_code = result.metadata?.exit ?? 0;
      const tool_response = { exit_code, output: exit_code ? result.output : "" };
      const answer = await tell("PostToolUse", sessionID, { tool_name: tool, tool_input: args, tool_response });
      if (answer.additionalContext) result.output += `\n\n${answer.additionalContext}`;
    },
    "experimental.text.complete": async ({ sessionID }, { text }) => {
      replies.set(sessionID, text);
    },
    event: async ({ event: { type, properties } }) => {
      const session = properties?.sessionID ?? properties?.info?.id;
      if (type === "session.created") created.add(session);
      if (type === "session.compacted") await tell("PreCompact", session, {});
      if (type === "session.idle" && replies.has(session)) {
        const last_assistant_message = replies.get(session);
        replies.delete(session);
        await tell("Stop", session, { last_assistant_message });
      }
    },
  };
};
