# lexicon.Language describes the fields. English cues are in cues.py: other languages are translated into them.
negative_before: [negative, minus]
negative_after: [below zero, below 0]
half: [and a half, and one half, and one-half]
conjunctions: [and]
scales:
  1/1000: [thousandths, thousandth, per mille]
  1/100: [hundredths]
  1/10: [tenths]
  1/9: [ninths]
  1/8: [eighths]
  1/7: [sevenths]
  1/6: [sixths]
  1/5: [fifths]
  1/4: [fourths]
  1/3: [thirds]
  "12": [dozen, dozens]
  "100": [hundred, hundreds]
  "1000": [thousand, thousands]
  "100000": [lakh, lakhs]
  "1000000": [million, millions, mln]
  "10000000": [crore, crores]
  "1000000000": [billion, billions, bn]
  "1000000000000": [trillion, trillions]
  "1000000000000000": [quadrillion]
how_many: [how many]
bounds_before:
  [more than, less than, greater than, fewer than, larger than, smaller than, bigger than, higher than, lower than,
   no more than, no less than, no fewer than, not more than, not less than, greater than or equal to,
   less than or equal to, at least, at most, up to, over, under, above, below, anything but, other than]
bounds_after:
  [or more, or less, or fewer, or greater, or higher, or lower, or above, or below, or over, or under, and above,
   and below, and up, and over]
operators_before:
  [root of, square root, cube root, square of, cube of, half of, a third of, a quarter of, twice, reciprocal of,
   inverse of, opposite of, negative of, factorial of, log of, logarithm of, sine of, cosine of, tangent of,
   plus or minus, plus/minus, power of, divided by, multiplied by, not equal to, is over, is under, is above, is below]
operators_after:
  [squared, cubed, factorial, repeating, recurring, to the power, raised to, in base, in binary, in octal,
   in hexadecimal, plus or minus, and a quarter, and a third, and three quarters, and two thirds]
infix_operators:
  [plus, times, over, point, divided by, multiplied by, more than, less than, to the, choose, root, base, to, modulo,
   remainder, remainder of, with remainder, with a remainder of]
per: [per]
powers_before: {2: [square, sq], 3: [cubic, cu]}
powers_after: {2: [squared], 3: [cubed]}
stop_words:
  [a, an, the, and, or, but, so, if, as, at, by, for, from, in, of, "on", to, with, is, are, was, were, because, since,
   which, that, when, after, before, each, every, than, not]
counters:
  [unit, units, item, items, piece, pieces, pcs, people, person, persons, times, ways, total, altogether, overall,
   exactly, approximately, only, remaining, long, wide, tall, high, old]
abbreviations: {mph: mi/h, kph: km/h, kmh: km/h, cc: ml}
units:
  millisecond: [ms, millisecond, milliseconds]
  second: [s, sec, secs, second, seconds]
  minute: [m, min, mins, minute, minutes]
  hour: [h, hr, hrs, hour, hours]
  day: [d, day, days]
  week: [wk, wks, week, weeks]
  month: [month, months]
  year: [yr, yrs, year, years]
  decade: [decade, decades]
  century: [century, centuries]
  nanometer: [nm, nanometer, nanometers, nanometre, nanometres]
  micrometer: [μm, µm, micrometer, micrometers, micrometre, micrometres]
  millimeter: [mm, millimeter, millimeters, millimetre, millimetres]
  centimeter: [cm, centimeter, centimeters, centimetre, centimetres]
  decimeter: [dm, decimeter, decimeters]
  meter: [m, meter, meters, metre, metres]
  kilometer: [km, kms, kilometer, kilometers, kilometre, kilometres]
  inch: [in, inch, inches, '"', ″]
  foot: [ft, foot, feet, "'", ′]
  yard: [yd, yds, yard, yards]
  mile: [mi, mile, miles]
  milligram: [mg, milligram, milligrams]
  gram: [g, gram, grams]
  kilogram: [kg, kgs, kilo, kilos, kilogram, kilograms]
  tonne: [ton, tons, tonne, tonnes]
  short ton: [ton, tons]
  ounce: [oz, ounce, ounces]
  pound: [lb, lbs, pound, pounds]
  milliliter: [ml, milliliter, milliliters, millilitre, millilitres]
  liter: [l, liter, liters, litre, litres]
  fluid ounce: [oz, ounce, ounces]
  cup: [cup, cups]
  pint: [pint, pints]
  quart: [qt, quart, quarts]
  gallon: [gal, gallon, gallons]
  dollar: [$, usd, dollar, dollars, bucks]
  cent: [¢, c, ct, cent, cents, penny, pennies]
  euro: [€, eur, euro, euros]
  pound sterling: [£, gbp, pound, pounds]
  penny: [p, penny, pennies, pence]
  yuan: [¥, yuan, rmb, cny]
  yen: [¥, yen, jpy]
  won: [₩, krw]
  rupee: [₹, rupee, rupees, inr]
  degree: [°, deg, degree, degrees]
  radian: [rad, radian, radians]
  celsius: [C, ℃, celsius, centigrade]
  fahrenheit: [F, ℉, fahrenheit]
  kelvin: [K, kelvin]
  joule: [J, joule, joules]
  kilojoule: [kj, kilojoule, kilojoules]
  calorie: [cal, calorie, calories]
  kilocalorie: [kcal, kilocalorie, kilocalories, calorie, calories]
  kilowatt hour: [kwh]
  milliwatt: [mW, milliwatt, milliwatts]
  watt: [W, watt, watts]
  kilowatt: [kw, kilowatt, kilowatts]
  megawatt: [MW, megawatt, megawatts]
  newton: [N, newton, newtons]
  kilonewton: [kN, kilonewton, kilonewtons]
  pascal: [Pa, pascal, pascals]
  kilopascal: [kpa, kilopascal, kilopascals]
  atmosphere: [atm, atmosphere, atmospheres]
  millivolt: [mV, millivolt, millivolts]
  volt: [V, volt, volts]
  kilovolt: [kv, kilovolt, kilovolts]
  milliampere: [mA, milliamps, milliamperes]
  ampere: [A, amp, amps, ampere, amperes]
  hertz: [hz, hertz]
  kilohertz: [khz, kilohertz]
  megahertz: [mhz, megahertz]
  gigahertz: [ghz, gigahertz]
  millimole: [mmol]
  mole: [mol, mole, moles]
  molar: [M, molar]
  bit: [bit, bits]
  byte: [byte, bytes]
  kilobyte: [kb, kilobyte, kilobytes]
  megabyte: [mb, megabyte, megabytes]
  gigabyte: [gb, gigabyte, gigabytes]
  terabyte: [tb, terabyte, terabytes]
qualifiers:
  time of day: {a.m.: [am, a.m], p.m.: [pm, p.m]}
  era: {BC: [bc, b.c, bce], AD: [ad, a.d, ce]}
  compass:
    {north: [north, northward], south: [south, southward], east: [east, eastward], west: [west, westward],
     northeast: [northeast], northwest: [northwest], southeast: [southeast], southwest: [southwest]}
  rotation: {clockwise: [clockwise], counterclockwise: [counterclockwise, anticlockwise]}
  side: {left: [left, leftward], right: [right, rightward]}
  change:
    more: [increase, gain, profit, surplus, rise, more, higher, up, upward, upwards, above]
    less: [decrease, loss, deficit, drop, less, fewer, lower, down, downward, downwards, below]
  order: {earlier: [earlier, early, ago], later: [later, late]}
