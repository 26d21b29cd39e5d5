answer_nouns: [答え, 正解]
script: ぁ-ヿ
cues:
  final answer is: ['最終的?な?(?:答え|回答|解答)(?:は|\**:)']
  answer is: ['(?:答え|正解|回答|解答)は(?![^.\n]{0,12}では(?:な|あり)),?', 'ではなく,? ?(?={value}\S{0,3}です)']
  answer: ['(?:答え|正解|回答|解答)(?=\**:)']
  "": ['(?:です|でしょう|になります|となります|である)(?=[.!,\s]|$)']
affirmative: [はい, 正しい]
negative: [いいえ, 誤り]
glossary:
  option: [選択肢]
  is correct: ['が(?:正解|正しい)', 'を選(?:びます|ぶ|択します)']
  is wrong: ['は(?:間違い|誤り|不正解)', 'では(?:なく|ない|ありません)']
  or: [または, '{after_value}か(?= ?{value})']
  so: [したがって, よって]
negative_before: [マイナス]
scales:
  "1000000000000": [兆]
how_many: [何]
bounds_after: [未満]
counters: [つ, 枚, 匹, 冊, 回]
units:
  hour: [時間]
  yen: [円]
