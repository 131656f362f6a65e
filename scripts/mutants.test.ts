import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { anySpacing, MUTANTS as RULES } from '../packages/adapters/test/differential/mutant-list.js'
import { MUTANTS as GUARDS } from '../packages/testbed/src/chaos/mutant-list.js'

// The mutants take too long to run with the tests, so an edit of the code could leave one with nothing to remove.
const built = (file) => readFileSync(new URL(`../node_modules/${file}`, import.meta.url), 'utf8')

test('each guard is still where its mutant looks for it', () => {
  const lost = Object.entries(GUARDS).filter(([, { file, find }]) => !find.test(built(file)))
  expect(lost.map(([name]) => name)).toEqual([])
})

test("each of the query cache's rules is still where its mutant looks for it", () => {
  const lost = Object.entries(RULES).filter(
    ([, { file, find }]) => !anySpacing(find).test(built(`@tiercel/adapters/dist/${file}`)),
  )
  expect(lost.map(([name]) => name)).toEqual([])
})
