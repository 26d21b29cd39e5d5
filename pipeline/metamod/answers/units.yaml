# The size of each unit within its dimension. Only units of one dimension convert. The names are in languages/.
time:
  {millisecond: 1/1000, second: 1, minute: 60, hour: 3600, day: 86400, week: 604800, month: 2628000, year: 31536000,
   decade: 315360000, century: 3153600000}
length:
  {nanometer: 1/1000000000, micrometer: 1/1000000, millimeter: 1/1000, centimeter: 1/100, decimeter: 1/10, meter: 1,
   kilometer: 1000, inch: 254/10000, foot: 3048/10000, yard: 9144/10000, mile: 1609344/1000}
mass:
  {milligram: 1/1000, gram: 1, kilogram: 1000, tonne: 1000000, ounce: 28349523125/1000000000, pound: 45359237/100000,
   short ton: 90718474/100}
volume: {milliliter: 1/1000, liter: 1}
US volume: {fluid ounce: 1, cup: 8, pint: 16, quart: 32, gallon: 128}
dollars: {dollar: 1, cent: 1/100}
euros: {euro: 1, cent: 1/100}
sterling: {pound sterling: 1, penny: 1/100}
yuan: {yuan: 1, jiao: 1/10}
yen: {yen: 1}
won: {won: 1}
rupees: {rupee: 1}
angle: {degree: 1}
radians: {radian: 1}
celsius: {celsius: 1, degree: 1}
fahrenheit: {fahrenheit: 1, degree: 1}
kelvin: {kelvin: 1, degree: 1}
energy: {joule: 1, kilojoule: 1000, calorie: 4184/1000, kilocalorie: 4184, kilowatt hour: 3600000}
power: {milliwatt: 1/1000, watt: 1, kilowatt: 1000, megawatt: 1000000}
force: {newton: 1, kilonewton: 1000}
pressure: {pascal: 1, kilopascal: 1000, atmosphere: 101325}
voltage: {millivolt: 1/1000, volt: 1, kilovolt: 1000}
current: {milliampere: 1/1000, ampere: 1}
frequency: {hertz: 1, kilohertz: 1000, megahertz: 1000000, gigahertz: 1000000000}
amount: {millimole: 1/1000, mole: 1}
molarity: {molar: 1}
data: {bit: 1/8, byte: 1, kilobyte: 1000, megabyte: 1000000, gigabyte: 1000000000, terabyte: 1000000000000}
