# Scale words of languages whose replies are not translated: Arabic, Dutch, Hindi, Indonesian, Polish, Swedish, Thai,
# Turkish and Vietnamese.
scales:
  "1000": [ألف, آلاف, duizend, हज़ार, हजार, ribu, tysiąc, tysiące, tysięcy, tys, tusen, พัน, nghìn, ngàn]
  "10000": [หมื่น]
  "100000": [लाख, แสน]
  "1000000": [مليون, ملايين, miljoen, juta, milion, miliony, milionów, miljon, miljoner, ล้าน, milyon, triệu]
  "10000000": [करोड़]
  "1000000000": [مليار, miljard, miliar, miliard, miliardy, miliardów, miljarder, milyar, tỷ]
