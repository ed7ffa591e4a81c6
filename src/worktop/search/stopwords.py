"""Words that say nothing about a subject, and English forms that a stemmer cannot reduce."""

_ENGLISH = """
a about above after again all also am an and any anything are as at be because been before being below between both
but by can could did do does doing done down during each either else few for from further had has have having he her
here hers herself him himself his how i if in into is it its itself just many me might more most much must my myself
no nor not of off on once only onto or other our ours ourselves out over own same shall she should so some something
such than that the their theirs them themselves then there these they this those through to too under until up upon us
very was we were what when where whether which while who whom whose why will with would you your yours yourself
hello hey hi ok okay please thank thanks yeah yes
"""
_CHINESE = """
的 地 得 了 着 过 是 在 和 与 及 或 或者 而 而且 并 并且 但 但是 也 都 就 还 又 很 把 被 让 给 对 从 向 于 为 以
之 其 有 个 因为 所以 如果 那么
我 你 您 他 她 它 我们 你们 他们 她们 它们 这 那 这个 那个 这些 那些 这样 那样 这里 那里 一个 一些 一下
吗 呢 吧 啊 呀 哦 嗯 啦 么 什么 怎么 怎样 怎么样 如何 为什么 哪 哪个 哪些 哪里 哪儿 谁 多少 是否 是不是 有没有
请 请问 帮 帮我 想 要 能 会 可以 好 好的 你好 您好 谢谢
"""
_FORMS = """
become:became begin:began,begun break:broke,broken bring:brought build:built buy:bought catch:caught child:children
choose:chose,chosen come:came draw:drew,drawn drink:drank,drunk drive:drove,driven eat:ate,eaten fall:fell,fallen
feel:felt fight:fought find:found fly:flew,flown foot:feet forget:forgot,forgotten freeze:froze,frozen get:got,gotten
give:gave,given go:went,gone,goes grow:grew,grown hear:heard hide:hid,hidden hold:held keep:kept know:knew,known
lead:led lend:lent lose:lost make:made man:men mean:meant meet:met mouse:mice pay:paid person:people ride:rode,ridden
run:ran say:said see:saw,seen sell:sold send:sent sing:sang,sung sit:sat sleep:slept speak:spoke,spoken spend:spent
stand:stood steal:stole,stolen swim:swam take:took,taken teach:taught tell:told think:thought throw:threw,thrown
tooth:teeth understand:understood wake:woke wear:wore,worn win:won woman:women write:wrote,written
"""

STOPWORDS = frozenset((_ENGLISH + _CHINESE).split())
IRREGULAR = {form: base for base, forms in (entry.split(":") for entry in _FORMS.split()) for form in forms.split(",")}
