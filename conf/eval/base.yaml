policies: [single, vote@0, vote, consensus, prompted, warm, moderator, oracle]
backbones: []
n: []
moderators: []
samples: 16
examples: 200
