"""Replies in other languages than English."""

import pytest

from metamod.answers import extract_answer, grade

TREES = ("oak", "elm", "fir", "ash")
CHOICES = {
    "B": [
        *("我选B", "A不对，所以选B。", "答案：B", "答案是B。A是错误的。", "正确答案为（B）", "故选：B．", "不选A，选B"),
        *("选项A不正确，选项B正确。", "答案是Ｂ", "答案不是A，而是B。", "答案是B。辩手2的答案是A。", "【答案】B"),
        *("答案是B，因为A不对。", "答案是B选项", "选B。如果选A，就矛盾了。", "答案是B，不应该选A。", "我選擇B"),
        *("정답은 B입니다.", "정답: B", "정답은 A가 아니라 B입니다.", "A는 틀렸습니다. B가 정답입니다."),
        "답은 (B)번입니다",
        *("<answer>B입니다</answer>", "<answer>选项B</answer>", "<answer>Antwort B</answer>", "<answer>Ｂ</answer>"),
        *("La respuesta es B. A continuación explico por qué.", "La respuesta correcta es la B.", "Respuesta: B"),
        *("La opción A es incorrecta. La opción B es la correcta.", "Elijo la opción B porque A no encaja."),
        *("La réponse est B. A est fausse.", "Réponse : B", "La bonne réponse est la B, pas la A.", "Je choisis B."),
        *("La réponse n'est pas A mais B.", "答えはBです。", "正解はAではなくBです。", "Ответ: B"),
        "A resposta correta é a B.",
        *("La risposta corretta è la B.", "The first one is a conifer.\nAntwort: B", r"所以 $\boxed{v=2t}$。答案：B"),
    ],
    "C": [
        *("A ist falsch. Antwort: C", "Richtig ist C, nicht A.", "Lösung: C", "Die richtige Antwort lautet C."),
        *("C ist richtig, A ist falsch.", "Ich wähle Option C.", "Die Antwort ist nicht A, sondern C."),
        *("Die Antwort ist C. Agent 2 sagt, die Antwort ist A.", "Die Antwort ist C.\nDie Antwort von Agent 2 ist A."),
        "Antwort: C. Der Text nennt 'the age of the fir' und sonst nichts, was hier weiterhilft.",
        *("**Antwort:** C) fir", "Die Antwort ist fir."),
    ],
    "A": ["La respuesta es A porque es un roble.", "Antwort: A ist richtig", "A est la bonne réponse.", "选A"],
    None: [
        *("答案是A或B", "选A、B", "不选A", "A不对。", "Die Antwort ist B oder C.", "<answer>B oder C</answer>"),
        *("La respuesta es B o C.", "La réponse est B ou C.", "정답은 A 또는 B입니다.", "정답은 A가 아닙니다."),
        *("Die Antwort ist nicht A.", "La respuesta no es A.", "<answer>nicht B</answer>"),
    ],
}
NUMBERS = {
    "42": [
        *("Die Antwort ist 42, nicht 41.", "Es sind 42, nicht 41.", "Die Lösung ist 42. Ich habe 3 Wege geprüft."),
        *("La respuesta es 42, no 41.", "La réponse est 42, pas 41.", "答案是42，不是41。"),
        "答案是４２。我检查了3遍。",
        *("答：3天后还剩42个。", "Lösung: 40 Äpfel und 2 Birnen sind 42 Früchte.", "Ella gana 42 dólares en 2 días."),
        *("答えは42です。3回確認しました。", "Ответ: 42. Проверено 3 раза.", "정답은 41이 아니라 42입니다."),
    ],
    "12": ["정답은 12개입니다. 3번 확인했습니다.", "<answer>zwölf</answer>", "<answer>12个</answer>"],
    "70000": ["Die Antwort ist 70.000 €.", "La réponse est 70 000 $.", "答案是7万元。"],
    "3.5": ["Die Antwort ist 3,5.", "La respuesta es 3.5."],
    None: ["<answer>3 oder 5</answer>", "答案是3或5", "La respuesta es 3 o 5.", "Die Antwort ist mehr als 5."],
}
BOOLEANS = {
    "yes": [
        *(
            f"<answer>{word}</answer>"
            for word in ("ja", "Oui.", "sí", "是", "是的。", "네", "はい", "да", "Ja, sicher")
        ),
        *("Die Antwort ist ja.", "Sí, porque flota.", "答案是肯定的。", "是的，它可以。", "정답은 예입니다."),
        "La réponse est oui.",
    ],
    "no": [
        *(
            f"<answer>{word}</answer>"
            for word in ("아니요", "nein", "Non", "否", "不是", "falso", "いいえ", "nicht wahr")
        ),
        *("Nein, das geht nicht.", "Die Aussage ist falsch.", "La respuesta es no.", "答案：否"),
        "아니요, 불가능합니다.",
    ],
    None: ["<answer>ja oder nein</answer>", "<answer>oui ou non</answer>", "这是一个问题。", "Si llueve, es difícil."],
}
MATHS = {
    r"\frac{1}{2}": [r"答案是 $\frac{1}{2}$。我检查了3遍。", r"Die Antwort ist $\frac12$, nicht $2$."],
    "5": ["小明一共有5个苹果。", "<answer>5个</answer>", "<answer>答案是5</answer>"],
    "x+y": ["La respuesta es $x + y$."],
    r"\text{nicht definiert}": [r"Die Antwort ist $\boxed{\text{nicht definiert}}$."],
}
TEXTS = {
    "巴黎": ["让我想想。\n答案是巴黎。"],
    "서울": ["정답은 서울입니다.", "<answer>정답: 서울</answer>"],
    "Krieg und Frieden": [
        "Die Antwort ist Krieg und Frieden.",
        "Krieg und Frieden",
        "<answer>Krieg und Frieden</answer>",
    ],
}
SCORES = {"4": ["评分：4分", "Bewertung: 4 von 5", "Puntuación: 4/5", "점수: 4점", "Note : 4 sur 5"]}
CASES = [
    (kind, reply, expected)
    for kind, table in (
        ("choice", CHOICES),
        ("number", NUMBERS),
        ("boolean", BOOLEANS),
        ("math", MATHS),
        ("text", TEXTS),
        ("score", SCORES),
    )
    for expected, replies in table.items()
    for reply in replies
]


@pytest.mark.parametrize(("kind", "reply", "expected"), CASES)
def test_answer_is_extracted(kind, reply, expected):
    assert extract_answer(reply, kind, TREES) == expected
    if expected is not None:
        assert grade(reply, expected, kind, TREES)


@pytest.mark.parametrize(
    ("reply", "choices"),
    [
        ("Die Antwort ist Eiche und Ulme.", ("Eiche", "Eiche und Ulme")),
        ("答案是榆树。", ("橡树", "榆树")),
        ("정답은 서울입니다.", ("부산", "서울")),
    ],
)
def test_option_text_is_matched_after_translation(reply, choices):
    assert extract_answer(reply, "choice", choices) == "B"
