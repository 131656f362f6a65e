import { createTiercel, type Tiercel } from 'tiercel'

/** The instance that snippets assume, for the pages that run theirs. Such a page must close it. */
export const tiercel: Tiercel = createTiercel({ redis: process.env.REDIS_URL as string, namespace: 'docs' })
