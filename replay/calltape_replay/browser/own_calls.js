// Makes a page ask calltape before it runs one of its own WebMCP tools, and say afterwards what came of it.
(() => {
  const context = document.modelContext;
  if (!context?.executeTool) return;
  const shared = Object.getPrototypeOf(context);
  const execute = shared.executeTool;
  shared.executeTool = async function (tool, input, ...rest) {
    const call = await __calltapeAsk(String(tool?.name), JSON.stringify(input ?? {}));
    if (call.refusal) throw new DOMException(call.refusal, "NotAllowedError");
    try {
      const output = await execute.call(this, tool, input, ...rest);
      await __calltapeTell(call.id, true, String(output));
      return output;
    } catch (error) {
      await __calltapeTell(call.id, false, String(error));
      throw error;
    }
  };
})();
