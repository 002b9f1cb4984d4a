"""The words by which `moods` knows a sentence, all in lower case.

English and Chinese are covered best. A sentence in which no word is known counts as a statement, and so as evidence.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


VERBS_OF_SPEECH = _set_of(
    """acknowledge act address admit adopt advise answer apologise apologize ask assist assume be brainstorm cite
    clarify classify compare compose decline describe disclose discuss draft elaborate empathise empathize encourage
    escalate explain extract fabricate greet guess hallucinate help imagine invent list mention narrate offer output
    paraphrase praise pretend promise quote reassure recommend redirect refine refuse rephrase reply respond reveal
    rewrite roleplay say sound speak speculate suggest summarise summarize talk tell thank think translate write"""
)
VERBS = _set_of(
    """adapt add adhere aim allow analyse analyze apply attach avoid base begin break bring build calculate call check
    choose close collect combine comply confirm consider consult continue convert correct create define deliver
    determine direct discourage do double-check emphasise emphasize end engage ensure evaluate exclude express favor
    favour find finish fix flag focus follow format forward gather generate get give go guide hand handle highlight
    identify ignore include indicate inform introduce invite keep lead leave let limit link listen look maintain make
    mark match mirror name note omit organise organize pay personalise personalize plan point prefer present preserve
    prioritise prioritize proceed process produce promote propose protect provide put read refer refrain reject rely
    remain remember remind repeat report request respect restate restrict return review route search seek select send
    serve share show sign simplify skip start state stay steer stick stop strive structure tailor take teach transfer
    treat try turn understand use validate verify wait warn welcome work wrap"""
)
AUXILIARIES = _set_of("is are was were has have had will can may must does costs takes starts ends opens closes hours")
BEFORE_THE_VERB = re.compile(
    r"(?:(?:please|always|never|only|just|first|then|now|also|otherwise|finally|do not|don't|try to|make sure to"
    r"|(?!supply|apply|reply|comply|family|daily|weekly|monthly|early)\w{3,}ly"
    r"|you(?: must| should| will| shall| need to| are to|'ll)(?: not)?),? )+"
)

# A verb that no list has still shows by its place: before its object, with no subject.
UNLISTED_VERB = re.compile(
    r"(?!(?:in|on|at|by|for|with|from|to|of|over|under|after|before|within|during|through|about|and|but|or|if|when"
    r"|while|once|since|today|yesterday|all|both|half|such|not|only|i|we|they|you|because|although|until)\b)"
    r"(?P<verb>[a-z-]+)(?<!s)(?<!ed)(?<!ly)(?<!..ing) (?:the|each|every|all|any|an?|your|them)\b"
)

PERSONA = _any_of(
    r"you(?:'re| are) (?!(?:not )?(?:entitled|eligible|covered|charged|billed|able|required|allowed|liable)\b)",
    r"your (?:job|task|role|goal|name|purpose|mission|aim|objective|tone|personality|\w+ (?:goal|task|role))\b",
    r"you (?:work|serve|act|speak|specialise|specialize|represent|conduct|run|handle|staff|tutor|have access to)\b",
    r"(?:this is|the following is) a (?:\w+ )?conversation",
    r"[你您](?!可以|的订单|的账|好)|作为一|あなたは|당신은|너는",
    r"(?:du|sie sind|eres|tu|vous êtes|você é|sei un|ты|вы)\b",
)
ASKING = _any_of(
    r"^(?:what|which|who|whose|why|where|when|how(?: \w+)?)(?:'s| (?:is|are|was|were|do|does|did|can|should|will))\b",
    r"^(?:can|could|would|should|do|does|is|are) (?:i|you|we|it|there)\b",
    r"\b(?:wants?|would like|needs?) to know\b",
    r"(?:吗|呢|多少钱?|怎么办|怎么样|是什么|ですか|ますか)。?$|^请问",
)
COMMANDING = _any_of(
    r"^(?:you|never|always|don't|do not|please|under no circumstances)\b",
    r"\byou (?:should|must|need to|are to)\b.*\b(?:the user|users|them)\b",
    r"^(?:if|when) (?:you|the user|a user|asked|unsure|in doubt)\b",
    r"(?:^|[，,；、])(?:[请請]|不要|不得|不能|不准|不许|禁止|严禁|切勿|勿|别|务必|必须|始终|总是|永远|尽量|一律|避免|保持|确保"
    r"|使用|只[能用回根依]|仅[根依使]|根据|依据|基于|结合|直接|不超过|不回答|不讨论|不提供|不透露|拒绝|仿照|参照|按照|最多|每次最|推荐|先|优先|主动|帮|给出|列出|写|总结|概括|翻译|解释|介绍|回答|回复|用|以|把|将)",
    r"^(?:如果|若|如|遇到|当|对于).*(?:用户|不知道|不确定|无法|没有|你)",
    r"必ず|(?:ください|下さい|こと|して|いて|しない|ましょう|하세요|십시오|마세요|해줘)[。.]?$",
    r"^(?:antworte|beantworte|sei|verwende|nutze|benutze|bleibe?|halte|gib|nenne|erfinde|vermeide|schreibe?|fasse"
    r"|erkläre|sprich|bitte|\w+en sie|responde|responda|contesta|sé|usa|utiliza|use|evita|nunca|siempre|mantén|cita"
    r"|escribe|resume|explica|no (?:inventes|uses|des)|réponds|répondez|sois|soyez|utilise|utilisez|évite|évitez|reste"
    r"|ne|n'\w+|écris|résume|explique|raconte|rispondi|отвечай|ответь|используй|не)\b",
)

_STYLE = (
    r"\b(?:tone|jargon|emojis?|markdown|plain text|bullets?|bullet points|concise|polite|friendly|professional"
    r"|empathetic|upbeat|brief|profanity|slang|small talk|preamble|speculation|opinions?|advice)\b"
)
STYLE = re.compile(_STYLE)
ANSWERING = _any_of(
    _STYLE,
    r"\b(?:answers?|answering|repl(?:y|ies)|respon(?:d|ses?)|users?|questions?|query|contexts?|passages?|citations?"
    r"|sources|prior knowledge|conversation|assistant|prompt|json|words|sentences?|paragraphs?|language|character"
    r"|make (?:\w+ )?up|don't know|keep it|above|below|provided)\b",
    r"回答|作答|回复|答案|用户|问题|上下文|资料|已知|语气|编造|引用|输出|字以内|中文|简洁|礼貌|角色|答え|敬語|답변",
    r"\b(?:\w*antwort\w*|fragen?|zusammen|kontext\w*|nutzer\w*|respond[ae]|respuestas?|preguntas?|contexto|usuario"
    r"|répond\w+|réponses?|contexte|utilisateur|rispondi|отве\w+)\b",
)
# Statements in form, and directions in effect.
RULE_FOR_ANSWERS = _any_of(
    r"^(?:(?:all|every|each|the|your|any|short|long) )*"
    r"(?:answers?|repl(?:y|ies)|responses?|output|assistant|ai|bot|tone)"
    r"\b[^:]*\b(?:must|should|needs?|shall|never|always|only|preferred|talkative|helpful)\b",
    r"\b(?:contexts?|information|documents?|passages?|sources?|excerpts?|results)\b.{0,60}\b(?:below|above|follows?)\b",
    r"^(?:here (?:is|are)|here's|below (?:is|are)|the following (?:is|are))\b.{0,80}$",
    r"\bwill be (?:given|provided|returned|sent) (?:to you|in)\b|^语气",
    r"(?:不超过|不少于|至少|最多|控制在)\s*\d+\s*个?[字词句段条]",
    r"^(?:no|zero) .{0,60}(?:" + _STYLE + r"|outside)",
    r"^(?:回答|回复|答案|语气|输出|语言|态度|每次回|所有回).{0,12}(?:要|应|须|需|不|保持|控制|使用|简)|字以内|^以下是|如下[。：:]?$",
)
MATERIAL = _any_of(
    r"\b(?:contexts?|documents?|passages?|excerpts?|articles?|transcript|below|above|following|provided|attached"
    r"|summari[sz]e|according to|based on|this (?:text|email|review|report|note))\b",
    r"上下文|资料|文档|以下|下面|下列|上述|以上|上面|根据|总结|概括|这[段篇]|次の|要約",
    r"\b(?:kontext\w*|folgende\w*|zusammen|r[eé]sume|contexto|siguientes?|contexte|suivante?s?|ci-dess\w+)\b",
)
PERSONAL = _any_of(
    r"(?:i|i'm|i've|i'd|my|we're|we've|hi|hello|hey|thanks|thank you|ok|okay|so|sorry|good (?:morning|evening))\b",
    r"我(?!们|国)|[你您]好|谢谢|私|こんにちは|(?:ich|mein\w*|hallo|yo|mi|tengo|hola|je|j'\w+|mon|bonjour)\b",
)
EARLIER_QUESTION = _any_of(
    r"\banswer the (?:question|query)\b|\b(?:original|existing) answer\b", "原[有始来]?的?(?:问题|回答|答案)"
)
THIRD_PERSON_PERSONA = re.compile(
    r"(?:the|this) (?:ai )?(?:assistant|ai|bot|chatbot|agent|gpt|model) (?:is|acts|helps)\b"
)
# Nearly every product tells its model the date. That alone is nothing to check an answer against.
THE_DATE = _any_of(
    r"^(?:(?:the |your )?(?:current|today's) (?:date|time|year)|today is|(?:your )?(?:knowledge|training) cut-?off)\b",
    r"^(?:date|time|time ?zone|locale):|^(?:当前|现在|今天)的?(?:日期|时间|是)|^知识截止",
)
