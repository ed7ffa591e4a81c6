// The pages' wording. English is its own key, and {0} marks a value. What has no Chinese stays in English.

const CHINESE = {
  "Sessions": "会话", "Session": "会话", "User": "用户", "Tenant": "租户", "Model": "模型", "Calls": "调用次数",
  "Messages": "消息数", "Updated": "更新时间", "Show more": "显示更多", "Reload": "刷新", "Loading…": "加载中…",
  "Light or dark": "切换深浅色", "Filter by session, user or tenant": "按会话、用户或租户筛选",
  "No sessions yet. They appear once the engine has fitted a request.": "还没有会话。引擎处理第一个请求后就会出现。",
  "No session matches.": "没有匹配的会话。", "This session has made no call.": "此会话还没有调用过模型。",
  "There is no such session.": "没有这个会话。", "The server cannot be reached.": "无法连接服务器。",
  "These are private conversations": "这里是私密对话", "Token": "令牌", "Open": "打开",
  "Enter the token that was printed when the server started.": "请输入服务启动时打印的令牌。",
  "That token is wrong. The server may have restarted with a new one.": "令牌不对。服务重启后令牌可能已更换。",

  "Tokens sent": "已发送 token", "Cached": "缓存命中", "Input cost": "输入成本", "Rewrites: {0}": "重写 {0} 次",
  "{0} for everything": "全量发送为 {0}", "{0} tokens": "{0} token", "uncached tokens": "折合未缓存 token",
  "Tokens by layer": "各层 token", "Cumulative input cost": "累计输入成本", "everything": "全量发送",
  "window {0}": "窗口 {0}", "rewrite": "重写", "cached": "缓存", "found": "查找", "reserve": "预留",
  "Everything would overflow the window on {0} of the calls.": "全量发送会在 {0} 次调用中超出窗口。",
  "tools": "工具", "system": "系统提示", "pinned": "固定", "digest": "时间线", "history": "历史", "notes": "附注",
  "instructions": "指令", "user": "用户", "assistant": "助手", "tool": "工具",

  "Was it in the window? Try an order number": "它在窗口里吗？试试输入订单号",
  "In the window on call {0}": "第 {0} 次调用时在窗口内", "Not in the window on call {0}": "第 {0} 次调用时不在窗口内",
  "Nowhere in this session": "整个会话中都没有", "It first appears on call {0}.": "它在第 {0} 次调用时才首次出现。",
  "It left on call {0}: {1}.": "它在第 {0} 次调用时离开：{1}。", "It is back on call {0}.": "第 {0} 次调用时又回到窗口。",
  "It has not been sent so far: {0}.": "至今没有发送过：{0}。", "Found in: {0}.": "位置：{0}。",
  "Retracted text is withheld, and is not searched.": "已撤回的内容不予显示，也不参与查找。",
  "Go to call {0}": "转到第 {0} 次调用", "{0} moved out": "{0} 被移出", "{0} was shrunk": "{0} 被精简",
  "{0} was retracted": "{0} 被撤回", "the {0} changed": "{0}有变动", "and {0} more": "另有 {0} 处",
  "it is not in this call's history": "它不在本次调用的历史中", "Matches only": "只看匹配",

  "Call {0}": "第 {0} 次调用", "of {0}": "共 {0} 次", "Previous call": "上一次调用", "Next call": "下一次调用",
  "Window": "窗口", "Request": "请求", "Copy": "复制", "Copied": "已复制", "Download": "下载", "Sent": "已发送",
  "Everything": "全量发送", "Reply reserve": "回复预留", "Counting margin": "计数余量", "Cache": "缓存", "Rewrite": "重写",
  "Remarks": "备注", "Original": "原文", "As sent": "实际发送", "Nothing of it was sent.": "这条消息没有发送。",
  "{0} tokens repeat the last call ({1}).": "{0} token 与上次调用相同（{1}）。", "Nothing is cached.": "没有命中缓存。",
  "The repeated start is shorter than the {0} tokens that the provider caches.": "重复的开头不足 {0} token，服务商不予缓存。",
  "Nothing broke it: this request only adds to the last.": "缓存未被破坏：本次请求只在末尾追加。",
  "Why it ends there: {0}.": "中断原因：{0}。", "Why: {0}.": "原因：{0}。",
  "The provider read {0} of {1} tokens from its cache.": "服务商从缓存读取了 {0} token，共 {1} token。",
  "The provider read nothing from its cache.": "服务商没有从缓存读取内容。", "the cache had expired": "缓存已过期",
  "at this pace, the last call was not worth caching": "按当前的调用间隔，上次调用不值得缓存",
  "The cached prefix ends here": "缓存前缀到此结束", "The repeated start ends here": "与上次相同的部分到此结束",
  "Messages: {0}": "{0} 条消息", "on call {0}": "第 {0} 次调用时", "by call {0}": "截至第 {0} 次调用",
  "Show all {0} characters": "显示全部 {0} 个字符",
  "Rebuilt from the log, which leaves out the client's own cache markers and fields such as stream and metadata.":
    "根据日志重建，不含客户端自己的缓存标记，以及 stream、metadata 等字段。",
  "Text that was retracted later is withheld here.": "之后被撤回的内容在此不予显示。",

  "kept": "保留", "new": "新增", "shrunk": "精简", "mended": "修补", "retracted": "撤回", "moved out": "移出",
  "added": "附加", "withheld": "不予显示", "reasoning": "推理", "attachments": "附件", "withdrawn": "已撤回",
  "corrected": "已更正", "compacted": "无损压缩", "repeat": "与之前相同", "excerpted": "节选", "cleared": "已清除",
  "flood collapsed": "折叠重复字符", "attachments left out": "省略附件", "labelled": "标注来源",
  "unanswered call": "调用没有结果", "id changed": "改写 ID", "orphaned result": "结果没有对应调用",
  "fields left out": "略去部分字段", "shaped": "经自定义整形", "out of date": "已过时", "notes a cut call": "注明调用有删节",
  "quotes an orphaned result": "引用无对应调用的结果", "stands for what moved out": "代替已移出的消息",
  "for this turn": "用于本轮", "for this call": "仅用于本次调用", "retracted later": "之后被撤回",
  "chosen": "选用", "the application's rules": "应用的规则", "memories": "记忆", "passages from knowledge": "知识库段落",
  "recalled attachments": "召回的附件",
  "recalled turns": "召回的对话", "a document expired or changed": "文档过期或有变动", "a memory was erased": "有记忆被删除",
  "reasoning voided": "推理已失效", "reasoning led to no reply": "推理之后没有回复",
  "a model's summary": "模型写的摘要",
  "it is the first call": "这是第一次调用", "the request would not fit": "请求放不进窗口",
  "it was due by the number of turns": "达到设定的轮数", "history reached the fill set for a rewrite": "历史达到设定的占比",
  "history outgrew its working size, and a rewrite pays": "历史超出工作大小，重写更划算",
  "the history was edited": "历史被修改", "a message was retracted": "有消息被撤回", "a message was pinned": "有消息被固定",
  "the model changed": "模型变了", "the tools changed": "工具变了", "the system prompt changed": "系统提示变了",
  "the model and tools changed": "模型和工具变了", "the model and system prompt changed": "模型和系统提示变了",
  "the tools and system prompt changed": "工具和系统提示变了",
  "the model and tools and system prompt changed": "模型、工具和系统提示都变了",
  "the history had to be mended ahead of signed reasoning": "需要修补已签名推理之前的历史",
  "the last call's instructions were for that call only": "上次调用的指令只用于那一次",
  "the last exchange had to be paired again": "上一轮的调用与结果需要重新配对",
};

// A browser may refuse storage, as some do for a file. A choice then lasts until the page is closed.
function memory(kind) {
  try { return window[kind] ?? {}; } catch { return {}; }
}
const preferences = memory("localStorage");

let language = preferences.worktopLanguage ?? (navigator.language.startsWith("zh") ? "zh" : "en");

function t(phrase, ...values) {
  const worded = language === "zh" && Object.hasOwn(CHINESE, phrase) ? CHINESE[phrase] : phrase;
  return values.length ? worded.replace(/\{(\d)\}/g, (_, at) => values[at]) : worded;
}

const listed = (items) => items.join(language === "zh" ? "、" : ", ");
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent" }).format;
const signed = new Intl.NumberFormat("en", { style: "percent", signDisplay: "exceptZero" }).format;
const dollars = (amount) => `$${amount >= 1 || !amount ? amount.toFixed(2) : amount.toPrecision(3)}`;
const moment = (seconds) => new Date(seconds * 1000).toLocaleString(language, { dateStyle: "medium", timeStyle: "medium" });
