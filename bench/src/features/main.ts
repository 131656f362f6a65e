import { markdownTable } from '../workload.js'
import { derived } from './derived.js'
import { feeds } from './feeds.js'
import { recovery, staleness } from './outages.js'
import { filters, refresh } from './protection.js'
import { strong } from './strong.js'

const FEATURES = { filters, refresh, strong, derived, recovery, staleness, feeds }
const wanted = process.argv.slice(2)
if (wanted.some((name) => !Object.hasOwn(FEATURES, name))) {
  console.log(`Usage: npm run bench:features -- [${Object.keys(FEATURES).join('|')}…]`)
  process.exit(2)
}
for (const [name, measure] of Object.entries(FEATURES)) {
  if (wanted.length === 0 || wanted.includes(name))
    console.log(`\n${name}\n\n${markdownTable(await measure())}`)
}
